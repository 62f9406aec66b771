//! STAND-IN for a benchmark worker. It refuses what the real one would: commands out of order, parts
//! that are not there, a port that is down or is EFA, and a group that a rank never joins.

use std::net::Ipv6Addr;
use std::time::Duration;

use fabprov_host::facts::ports::{Port, State};
use fabprov_host::facts::rails::Role;
use fabprov_model::bench::fabric::{Sighting, Unseen};
use fabprov_model::bench::gpu::{
    Burnt, Checksum, DriverStatus, PeerCopy, Rates, Telemetry, Timing,
};
use fabprov_model::bench::nccl::{Collective, GroupId, Join, Network, Opened, Operation, Timed};
use fabprov_model::bench::pattern::Faults;
use fabprov_model::bench::rdma::{
    Address, Changes, Endpoint, Latency, Memory, OpenPort, Registration, Remote, Shape, Written,
};
use fabprov_model::bench::{AnyAnswer, AnyCommand, Failure, FailureKind, Launch, Outcome};
use fabprov_model::metric::Metric;
use fabprov_model::stat::Stat;
use tokio::time::{sleep, timeout};

use super::agent::World;
use super::machine::{Host, Nvlink};

#[derive(Default)]
pub struct Worker {
    launch: Launch,
    /// A GPU's address, or a port's name.
    pub opened: String,
    shape: Option<Shape>,
    /// What this end can send from host memory and from GPU memory, in Mb/s; then its peer.
    own: [u32; 2],
    peer: Option<[u32; 2]>,
    /// Its rank count, and the hosts that the ranks are on.
    group: Option<(usize, Vec<usize>)>,
}

impl Worker {
    pub fn new(launch: Launch) -> Self {
        Self { launch, ..Self::default() }
    }
}

fn stat(median: f64) -> Stat {
    Stat { median, spread: 0.002, samples: 20 }
}

fn timing(metric: Metric, speed: f64) -> Timing {
    Timing { metric, bytes: 1 << 30, stat: stat(speed), faults: Faults::default(), typical: None }
}

fn require(holds: bool, otherwise: &str) -> Outcome<()> {
    holds.then_some(()).ok_or_else(|| Failure::failed(otherwise))
}

pub async fn run(
    world: &World,
    index: usize,
    worker: &mut Worker,
    command: &AnyCommand,
    deadline: Duration,
) -> Outcome<AnyAnswer> {
    use Metric::{
        DeviceToHost, Gemm, GemmFp8, HbmCopy, HbmRead, HbmWrite, HostToDevice, PatternTest,
    };
    let host = &world.hosts[index];
    let (chip, facts) = (&host.design.gpu, &host.read.facts);
    let has_gpu =
        |pci: &String| require(facts.gpus.iter().any(|gpu| gpu.pci == *pci), "no such GPU");
    let on_gpu = |figures: &[(Metric, f64)]| -> Outcome<Vec<Timing>> {
        has_gpu(&worker.opened)?;
        Ok(figures.iter().map(|&(metric, speed)| timing(metric, speed)).collect())
    };
    let connected = worker.peer.ok_or_else(|| Failure::failed("it is not connected"));
    Ok(match command {
        AnyCommand::ReadStatus(_) => AnyAnswer::ReadStatus(host.read.nvml.clone()?),
        AnyCommand::OpenGpu(open) => {
            has_gpu(&open.pci)?;
            worker.opened = open.pci.clone();
            let Ok(DriverStatus::Working { gpus, .. }) = &host.read.nvml else {
                return Err(Failure::failed("no driver"));
            };
            let (pcie, nvlinks) =
                (Some(if chip.pcie == 5 { 63.0 } else { 31.5 }), gpus[0].as_ref().unwrap().nvlinks);
            AnyAnswer::OpenGpu(Rates { memory_pins: chip.memory_pins, pcie, nvlinks })
        }
        AnyCommand::Hbm(_) => AnyAnswer::Hbm(on_gpu(&[
            (HbmRead, chip.hbm),
            (HbmWrite, chip.hbm),
            (HbmCopy, chip.hbm),
        ])?),
        AnyCommand::PatternTest(_) => AnyAnswer::PatternTest(on_gpu(&[(PatternTest, chip.hbm)])?),
        AnyCommand::HostCopies(_) => AnyAnswer::HostCopies(on_gpu(&[
            (HostToDevice, chip.host_copy),
            (DeviceToHost, chip.host_copy),
        ])?),
        AnyCommand::Gemm(_) => AnyAnswer::Gemm(on_gpu(&[(Gemm, chip.gemm)])?),
        AnyCommand::Burn(burn) => {
            sleep(burn.duration).await;
            let timings = on_gpu(&[
                (Gemm, 0.93 * chip.gemm),
                (GemmFp8, 1.8 * chip.gemm),
                (PatternTest, chip.hbm),
            ])?;
            let checksums = [Gemm, GemmFp8].map(|metric| Checksum {
                metric,
                cublas: 120_800,
                multiprocessors: 132,
                value: 42,
            });
            AnyAnswer::Burn(Burnt { timings, checksums: checksums.into(), sensors: None })
        }
        AnyCommand::FindSwitches(find) => {
            let hidden =
                Sighting { guid: None, neighbour: Err(Unseen::Hidden("it is made up".into())) };
            AnyAnswer::FindSwitches(vec![hidden; find.ports.len()])
        }
        AnyCommand::Sweep(_) => return Err(Failure::failed("no switch was seen")),
        AnyCommand::Watch(watch) => {
            sleep(watch.duration).await;
            AnyAnswer::Watch(connected.map(|_| Faults::default())?)
        }
        AnyCommand::ReadTelemetry(_) => AnyAnswer::ReadTelemetry(Telemetry {
            samples: 50,
            pcie_generation: Some(chip.pcie),
            pcie_width: Some(16),
            uncorrected_ecc: Some(0),
            ..Telemetry::default()
        }),
        AnyCommand::PeerCopies(copies) => {
            copies.pci.iter().try_for_each(has_gpu)?;
            let count = copies.pci.len();
            let pairs = (0..count)
                .flat_map(|from| (0..count).map(move |to| (from, to)))
                .filter(|(a, b)| a != b);
            let direct = host.design.nvlink != Nvlink::None;
            let copy = |(from, to)| PeerCopy {
                from,
                to,
                direct,
                timing: timing(Metric::PeerCopy, chip.peer_copy),
            };
            AnyAnswer::PeerCopies(pairs.map(copy).collect())
        }
        AnyCommand::ReadMtus(read) => AnyAnswer::ReadMtus(vec![Ok(4096); read.ports.len()]),
        AnyCommand::OpenPort(open) => AnyAnswer::OpenPort(open_port(host, worker, open)?),
        AnyCommand::Connect(connect) => {
            require(worker.shape.is_some(), "no port is open")?;
            worker.peer = connect.peer.queue_pairs.clone().try_into().ok();
            AnyAnswer::Connect(())
        }
        AnyCommand::Write(write) => {
            let memory = usize::from(write.memory == Memory::Gpu);
            let mbps = connected?[memory].min(worker.own[memory]);
            require(mbps > 0, "transport retry counter exceeded")?;
            AnyAnswer::Write(Written {
                gbps: stat(0.975 * f64::from(mbps) / 1e3),
                shape: worker.shape.unwrap(),
            })
        }
        AnyCommand::Verify(_) => AnyAnswer::Verify(connected.map(|_| Faults::default())?),
        AnyCommand::Ping(_) => {
            AnyAnswer::Ping(connected.map(|_| Latency { p50: stat(2.0), p99: 3.0 })?)
        }
        AnyCommand::Echo(_) => AnyAnswer::Echo(connected.map(drop)?),
        AnyCommand::ReadCounters(_) => {
            let link = &host.read.machine.as_ref().unwrap().links[&worker.opened];
            AnyAnswer::ReadCounters(Changes {
                changed: Vec::new(),
                link_unread: link.errors.is_empty(),
            })
        }
        AnyCommand::OpenRank(open) => {
            has_gpu(&open.pci)?;
            worker.opened = open.pci.clone();
            AnyAnswer::OpenRank(Opened { version: 22809, free_bytes: 79 << 30 })
        }
        AnyCommand::NewGroup(_) => {
            AnyAnswer::NewGroup(GroupId(fastrand::u64(..).to_le_bytes().into()))
        }
        AnyCommand::Join(join) => {
            has_gpu(&worker.opened)?;
            let hosts = timeout(deadline, meet(world, index, join)).await;
            worker.group =
                Some((join.ranks, hosts.map_err(|_| FailureKind::Hung.because("no result"))?));
            AnyAnswer::Join(())
        }
        AnyCommand::Collective(collective) => {
            AnyAnswer::Collective(collect(world, host, worker, collective)?)
        }
        AnyCommand::ReadNetwork(_) => AnyAnswer::ReadNetwork(Network::Other),
    })
}

/// The fake's queue pairs carry this end's speeds to its peer.
fn open_port(host: &Host, worker: &mut Worker, open: &OpenPort) -> Outcome<Endpoint> {
    let is_it = |port: &&Port| port.name() == open.port.name() && port.state == State::Active;
    let port = host
        .read
        .facts
        .ports
        .iter()
        .find(is_it)
        .ok_or_else(|| Failure::failed("the port is not up"))?;
    require(!port.is_efa(), "cannot create a queue pair")?;
    let part = |pci: Option<&String>| host.parts.iter().find(|part| Some(&part.pci) == pci);
    let adapter = part(port.pci.as_ref()).unwrap();
    let is_rail = adapter.port.as_ref().is_some_and(|(_, role)| *role == Role::Rail);
    let mbps = if is_rail { 1000 * port.rate_gbps.unwrap() as u32 } else { 0 };
    // Traffic to a GPU on another switch goes through the CPU.
    let is_near = part(open.gpu.as_ref()).is_some_and(|gpu| gpu.switch == adapter.switch);
    (worker.opened, worker.shape) = (port.name(), Some(open.shape));
    worker.own = [mbps, if is_near { mbps } else { mbps / 3 }];
    let remote = |registration| Remote { address: 4096, key: 1, registration };
    Ok(Endpoint {
        address: Address {
            lid: Some(42),
            gid: Ipv6Addr::LOCALHOST,
            gid_index: 0,
            pkey_index: 0,
            mtu: 4096,
        },
        queue_pairs: worker.own.into(),
        first_packet: 0,
        host: remote(None),
        gpu: open.gpu.as_ref().map(|_| Ok(remote(Some(Registration::DmaBuf)))),
    })
}

/// Returns once every rank has joined.
async fn meet(world: &World, host: usize, join: &Join) -> Vec<usize> {
    loop {
        {
            let mut groups = world.groups.lock().unwrap();
            let group = groups.entry(join.id.0.clone()).or_default();
            group.insert((join.rank, host));
            if group.len() == join.ranks {
                let mut hosts: Vec<_> = group.iter().map(|(_, host)| *host).collect();
                hosts.dedup();
                return hosts;
            }
        }
        sleep(Duration::from_secs(5)).await;
    }
}

fn collect(world: &World, host: &Host, worker: &Worker, collective: &Collective) -> Outcome<Timed> {
    let (ranks, hosts) =
        worker.group.as_ref().ok_or_else(|| Failure::failed("it has joined no group"))?;
    let domain = |host: &usize| match &world.hosts[*host].read.nvml {
        Ok(DriverStatus::Working { gpus, .. }) => {
            gpus[0].as_ref().ok().map(|gpu| gpu.fabric.clone())
        }
        _ => None,
    };
    let shares_nvlink = host.design.nvlink == Nvlink::Domain
        && hosts.iter().all(|it| domain(it) == domain(&hosts[0]));
    let is_ring = worker.launch.env.get("NCCL_ALGO").is_some_and(|name| name == "Ring");
    let nvlink =
        host.design.gpu.peer_copy * if host.design.nvlink == Nvlink::Mesh { 3.0 } else { 1.0 };
    let busbw = match (hosts.len(), collective.operation) {
        (1, Operation::AllReduce) => 1.28 * nvlink,
        (1, Operation::AllToAll) => 0.9 * nvlink,
        (_, Operation::AllReduce) if shares_nvlink => 1.1 * nvlink,
        (2, Operation::AllReduce) if !is_ring => 465.0,
        (_, Operation::AllReduce) => 365.0,
        (_, Operation::AllToAll) => 60.0,
    };
    let is_slow =
        hosts.len() > 1 && world.hooks.slow_host.is_some_and(|slow| hosts.contains(&slow));
    let bus_bytes = collective.bytes as f64 * collective.operation.bus_factor(*ranks);
    let seconds = 20e-6 + bus_bytes / busbw / 1e9 * if is_slow { 2.0 } else { 1.0 };
    Ok(Timed { seconds: vec![seconds; 3], faults: Faults::default() })
}
