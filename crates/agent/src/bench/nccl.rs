//! One rank of an NCCL job. The controller carries the group's id, so no MPI is needed.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::{fs, ptr};

use cudarc::nccl::sys::ncclDataType_t::ncclFloat32;
use cudarc::nccl::sys::ncclRedOp_t::ncclSum;
use cudarc::nccl::sys::{self, ncclResult_t};
use fabprov_model::bench::nccl::{
    Collective, GroupId, Join, LOG_FILE, Network, NewGroup, OpenRank, Opened, Operation,
    ReadNetwork, Timed,
};
use fabprov_model::bench::pattern::Pattern;
use fabprov_model::bench::{Failure, Library, Outcome};
use fabprov_model::error::Error;

use super::cuda::{Buffer, Gpu, Span};
use super::gpu::require_idle;
use super::{State, opened};
use crate::bench::{Run, libraries};

const FLOAT_BYTES: usize = 4;

pub struct Rank {
    gpu: Gpu,
    group: Option<Group>,
}

struct Group {
    communicator: sys::ncclComm_t,
    rank: usize,
    ranks: usize,
    input: Buffer,
    output: Buffer,
}

fn checked(result: ncclResult_t) -> Outcome<()> {
    if result == ncclResult_t::ncclSuccess {
        return Ok(());
    }
    // SAFETY: it ignores the communicator, and gives a terminated string in static memory.
    let reason = unsafe { CStr::from_ptr(sys::ncclGetLastError(ptr::null_mut())) };
    let error = Error::new(format!("{result:?}: {}", reason.to_string_lossy().trim())).hint(
        "check that the hosts reach each other over TCP and pass the rdma suite; \
         set NCCL_SOCKET_IFNAME in `env` under [suites.nccl] if NCCL picks the wrong interface",
    );
    // That reason is the last warning, and the first is often the cause.
    let log = read_log();
    let warnings: Vec<_> = log.lines().filter(|line| line.contains("NCCL WARN")).take(5).collect();
    Err(error.with_output(warnings.join("\n")).into())
}

fn read_log() -> String {
    String::from_utf8_lossy(&fs::read(LOG_FILE).unwrap_or_default()).into_owned()
}

impl Run for OpenRank {
    fn run(self, state: &mut State) -> Outcome<Opened> {
        libraries::require(Library::Nccl)?;
        require_idle(&self.pci, self.force)?;
        let (gpu, mut version) = (Gpu::open(&self.pci)?, 0);
        // SAFETY: `version` outlives the call.
        checked(unsafe { sys::ncclGetVersion(&mut version) })?;
        let free_bytes = gpu.free_bytes()?;
        state.keep(Rank { gpu, group: None });
        Ok(Opened { version, free_bytes })
    }
}

impl Run for NewGroup {
    fn run(self, state: &mut State) -> Outcome<GroupId> {
        state.get::<Rank>("a rank")?;
        let mut id = sys::ncclUniqueId { internal: [0; 128] };
        // SAFETY: `id` outlives the call.
        checked(unsafe { sys::ncclGetUniqueId(&mut id) })?;
        Ok(GroupId(id.internal.iter().flat_map(|byte| byte.to_ne_bytes()).collect()))
    }
}

impl Run for Join {
    fn run(self, state: &mut State) -> Outcome<()> {
        let Rank { gpu, group } = state.get::<Rank>("a rank")?;
        let (input, output) =
            (Buffer::new(gpu, self.max_bytes)?, Buffer::new(gpu, self.max_bytes)?);
        let bytes: [u8; 128] = self.id.0.try_into().map_err(|_| Failure::failed("bad group id"))?;
        let id = sys::ncclUniqueId { internal: bytes.map(|byte| byte as _) };
        let (rank, ranks, mut communicator) = (self.rank, self.ranks, ptr::null_mut());
        // SAFETY: `communicator` outlives the call, and this thread has the GPU's context.
        checked(unsafe {
            sys::ncclCommInitRank(&mut communicator, ranks as i32, id, rank as i32)
        })?;
        *group = Some(Group { communicator, rank, ranks, input, output });
        Ok(())
    }
}

const BATCHES: usize = 5;
const BATCH: usize = 4;

impl Run for Collective {
    fn run(self, state: &mut State) -> Outcome<Timed> {
        let Rank { gpu, group } = state.get::<Rank>("a rank")?;
        let group = &*opened(group, "a group")?;
        let (input, output) = (group.input.part(0, self.bytes), group.output.part(0, self.bytes));
        let share = input.bytes() / group.ranks;
        // Each sender's data continues the pattern where that of the rank before ended.
        let sent_by = |rank: usize| Pattern { seed: self.seed, flip: 0 }.skip(rank * self.bytes);
        match self.operation {
            Operation::AllReduce => gpu.fill_terms(input, self.seed, group.rank)?,
            Operation::AllToAll => gpu.fill(input, sent_by(group.rank))?,
        }
        let operate = || match self.operation {
            Operation::AllReduce => group.all_reduce(gpu, input, output),
            Operation::AllToAll => group.all_to_all(gpu, share),
        };
        let batches = gpu.time(BATCHES, || (0..BATCH).try_for_each(|_| operate()))?;

        gpu.fill(output, Pattern::random())?;
        operate()?;
        match self.operation {
            Operation::AllReduce => gpu.verify_sums(output, self.seed, group.ranks)?,
            Operation::AllToAll => (0..group.ranks).try_for_each(|peer| {
                let received = group.output.part(peer * share, share);
                gpu.verify(received, sent_by(peer).skip(group.rank * share))
            })?,
        }
        let seconds = batches.into_iter().map(|batch| batch / BATCH as f64).collect();
        Ok(Timed { seconds, faults: gpu.take_faults()? })
    }
}

fn pointer(span: Span) -> *mut c_void {
    span.address() as _
}

impl Group {
    fn all_reduce(&self, gpu: &Gpu, input: Span, output: Span) -> Outcome<()> {
        let (count, stream) = (input.bytes() / FLOAT_BYTES, gpu.stream.cu_stream().cast());
        let (input, output) = (pointer(input), pointer(output));
        // SAFETY: both spans hold `count` floats, and the group that owns them outlives the work.
        checked(unsafe {
            sys::ncclAllReduce(
                input,
                output,
                count,
                ncclFloat32,
                ncclSum,
                self.communicator,
                stream,
            )
        })
    }

    fn all_to_all(&self, gpu: &Gpu, share: usize) -> Outcome<()> {
        let (count, stream) = (share / FLOAT_BYTES, gpu.stream.cu_stream().cast());
        // SAFETY: each buffer holds a share for every rank, and the group outlives the work.
        unsafe {
            checked(sys::ncclGroupStart())?;
            for peer in 0..self.ranks {
                let from = pointer(self.input.part(peer * share, share));
                let to = pointer(self.output.part(peer * share, share));
                let (peer, communicator) = (peer as i32, self.communicator);
                checked(sys::ncclSend(from, count, ncclFloat32, peer, communicator, stream))?;
                checked(sys::ncclRecv(to, count, ncclFloat32, peer, communicator, stream))?;
            }
            checked(sys::ncclGroupEnd())
        }
    }
}

impl Run for ReadNetwork {
    fn run(self, _: &mut State) -> Outcome<Network> {
        Ok(network(&read_log()))
    }
}

fn network(log: &str) -> Network {
    let chose_sockets = log.contains("Using network Socket") && !log.contains("via P2P/MNNVL");
    if chose_sockets || log.contains("via NET/Socket") {
        Network::Sockets
    } else if log.contains("Using network ") || log.contains("via NET/") {
        Network::Other
    } else {
        Network::Unknown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_socket_in_use_is_a_fallback() {
        let listed = "NCCL INFO NET/Socket : Using [0]eth0\nNCCL INFO Using network IB\n";
        assert_eq!(network(listed), Network::Other);
        assert_eq!(network("NCCL INFO Using network Socket\n"), Network::Sockets);
        assert_eq!(network("Channel 00 : 0[0] -> 1[0] [send] via NET/Socket/0"), Network::Sockets);
        assert_eq!(network("Using network Socket\n0[0] -> 4[0] via P2P/MNNVL"), Network::Other);
        assert_eq!(network(""), Network::Unknown);
    }
}
