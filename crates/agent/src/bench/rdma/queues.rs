//! Reliable-connection queue pairs that share one completion queue.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use fabprov_model::bench::rdma::{Endpoint, Remote, Route, Shape};
use fabprov_model::bench::{Failure, Outcome};
use sideway::ibverbs::AccessFlags;
use sideway::ibverbs::address::AddressHandleAttribute;
use sideway::ibverbs::completion::{BasicCompletionQueue, PollCompletionQueueError};
use sideway::ibverbs::device_context::{DeviceContext, Mtu};
use sideway::ibverbs::protection_domain::ProtectionDomain;
use sideway::ibverbs::queue_pair::{
    BasicQueuePair, PostSendGuard, QueuePair, QueuePairAttribute, QueuePairState,
    SetScatterGatherEntry, WorkRequestFlags,
};

use super::errors::verbs;
use super::region::Region;

/// 4.096 µs × 2¹⁷, or half a second. After seven retries a dead peer is an error.
const ACK_TIMEOUT: u8 = 17;
/// Longer than those retries, so that the adapter's own error comes first.
const SILENCE_LIMIT: Duration = Duration::from_secs(8);
/// A link that is silent for longer is too slow for a nap to matter, and Soft-RoCE needs the CPU.
const SPIN_LIMIT: Duration = Duration::from_millis(1);
const RECEIVES: u32 = 8;
const RECEIVE_ID: u64 = u64::MAX;

pub struct Queues {
    pairs: Vec<BasicQueuePair>,
    completions: Arc<BasicCompletionQueue>,
    port: u8,
    route: Route,
}

pub enum Completion {
    Sent { pair: usize },
    Received { immediate: u32 },
}

impl Queues {
    pub fn new(
        context: &Arc<DeviceContext>,
        domain: &Arc<ProtectionDomain>,
        shape: Shape,
        port: u8,
        route: Route,
    ) -> Outcome<Self> {
        // Pings use the first pair, and may complete after their answer has come.
        let depth = shape.depth as u32 + RECEIVES;
        let entries = depth * shape.queue_pairs as u32 + RECEIVES;
        let completions = context.create_cq_builder().setup_cqe(entries).build();
        let completions = verbs(completions, "cannot make a completion queue")?;
        let mut builder = domain.create_qp_builder();
        builder
            .setup_send_cq(completions.clone())
            .setup_recv_cq(completions.clone())
            .setup_max_send_wr(depth)
            .setup_max_recv_wr(RECEIVES)
            .setup_max_inline_data(0);
        let pairs =
            (0..shape.queue_pairs).map(|_| verbs(builder.build(), "cannot make a queue pair"));
        Ok(Self { pairs: pairs.collect::<Outcome<_>>()?, completions, port, route })
    }

    pub fn numbers(&self) -> Vec<u32> {
        self.pairs.iter().map(QueuePair::qp_number).collect()
    }

    pub fn connect(&mut self, own: &Endpoint, peer: &Endpoint) -> Outcome<()> {
        let (here, there) = (own.address, peer.address);
        let mut path = AddressHandleAttribute::new();
        path.setup_port(self.port)
            .setup_service_level(self.route.service_level)
            .setup_dest_lid(here.lid_of(there));
        let mtu = match here.mtu.min(there.mtu) {
            4096.. => Mtu::Mtu4096,
            2048.. => Mtu::Mtu2048,
            1024.. => Mtu::Mtu1024,
            512.. => Mtu::Mtu512,
            _ => Mtu::Mtu256,
        };
        // Ethernet always needs the global header, and InfiniBand needs it between subnets.
        let mut global = here.lid.is_none() || !here.shares_subnet(there);
        for (pair, number) in self.pairs.iter_mut().zip(&peer.queue_pairs) {
            let mut initial = QueuePairAttribute::new();
            initial
                .setup_state(QueuePairState::Init)
                .setup_port(self.port)
                .setup_pkey_index(here.pkey_index)
                .setup_access_flags(AccessFlags::LocalWrite | AccessFlags::RemoteWrite);
            verbs(pair.modify(&initial), "cannot set up a queue pair")?;

            loop {
                if global {
                    path.setup_grh(
                        &there.gid.into(),
                        0,
                        here.gid_index,
                        255,
                        self.route.traffic_class,
                    );
                }
                let mut receiving = QueuePairAttribute::new();
                receiving
                    .setup_state(QueuePairState::ReadyToReceive)
                    .setup_address_vector(&path)
                    .setup_path_mtu(mtu)
                    .setup_dest_qp_num(*number)
                    .setup_rq_psn(peer.first_packet)
                    .setup_max_dest_read_atomic(1)
                    .setup_min_rnr_timer(12);
                match pair.modify(&receiving) {
                    // Some virtual functions refuse a path without the header.
                    Err(_) if !global => global = true,
                    result => break verbs(result, &format!("cannot reach {}", there.gid))?,
                }
            }

            let mut sending = QueuePairAttribute::new();
            sending
                .setup_state(QueuePairState::ReadyToSend)
                .setup_sq_psn(own.first_packet)
                .setup_timeout(ACK_TIMEOUT)
                .setup_retry_cnt(7)
                .setup_rnr_retry(7)
                .setup_max_read_atomic(1);
            verbs(pair.modify(&sending), "cannot start a queue pair")?;
        }
        (0..RECEIVES).try_for_each(|_| self.expect_immediate())
    }

    /// Makes room for one more write with an immediate value.
    pub fn expect_immediate(&mut self) -> Outcome<()> {
        let mut request = self.pairs[0].start_post_recv();
        let _ = request.construct_wr(RECEIVE_ID);
        verbs(request.post(), "cannot post a receive")
    }

    /// Waits for at least one completion, and puts all that are ready in `ready`.
    pub fn wait(&self, ready: &mut Vec<Completion>) -> Outcome<()> {
        let start = Instant::now();
        let batch = loop {
            match self.completions.start_poll() {
                Err(PollCompletionQueueError::CompletionQueueEmpty) => {}
                result => break verbs(result, "cannot poll for completions")?,
            }
            match start.elapsed() {
                silence if silence > SILENCE_LIMIT => {
                    return Err(Failure::failed(format!("no answer for {SILENCE_LIMIT:?}")));
                }
                silence if silence > SPIN_LIMIT => thread::sleep(Duration::from_micros(100)),
                _ => {}
            }
        };
        for completion in batch {
            ready.push(match (completion.status(), completion.wr_id()) {
                (0, RECEIVE_ID) => Completion::Received { immediate: completion.imm_data() },
                (0, pair) => Completion::Sent { pair: pair as usize },
                (12, _) => return Err(Failure::failed("no answer (transport retries exceeded)")),
                (status, _) => {
                    let vendor = completion.vendor_err();
                    let message = format!("completion status {status}, vendor error {vendor:#x}");
                    return Err(Failure::failed(message));
                }
            });
        }
        Ok(())
    }
}

/// The connected queues, with this end's and the peer's memory of one kind.
pub(super) struct Link<'a> {
    pub(super) queues: &'a mut Queues,
    pub(super) local: &'a mut Region,
    pub(super) remote: Remote,
}

impl Link<'_> {
    /// Writes a pair's own slot of `bytes` to the same slot at the peer.
    pub fn post_write(&mut self, pair: usize, bytes: usize, immediate: Option<u32>) -> Outcome<()> {
        let (offset, (key, address)) = ((pair * bytes) as u64, self.local.local_key_and_address());
        let (remote_key, remote_address) = (self.remote.key, self.remote.address + offset);
        let mut batch = self.queues.pairs[pair].start_post_send();
        let request = batch.construct_wr(pair as u64, WorkRequestFlags::Signaled);
        let request = match immediate {
            Some(value) => request.setup_write_imm(remote_key, remote_address, value),
            None => request.setup_write(remote_key, remote_address),
        };
        // SAFETY: the region outlives the queues, and the adapter refuses a range outside it.
        unsafe { request.setup_sge(key, address + offset, bytes as u32) };
        verbs(batch.post(), "cannot post a write")
    }
}
