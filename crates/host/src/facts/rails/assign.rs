//! Shares out the rails among the GPUs: several to each GPU, or one to several GPUs.

use std::cmp::Reverse;

use crate::facts::gpus::Gpu;
use crate::facts::ports::Port;

/// For each port, its GPUs. The nearest are matched first, and none takes more than its share while
/// another has less.
pub fn evenly(
    ports: usize,
    gpus: usize,
    nearness: impl Fn(usize, usize) -> usize,
) -> Vec<Vec<usize>> {
    let mut served = vec![Vec::new(); ports];
    if ports == 0 || gpus == 0 {
        return served;
    }
    let mut pairs: Vec<_> =
        (0..ports).flat_map(|port| (0..gpus).map(move |gpu| (port, gpu))).collect();
    pairs.sort_by_key(|&(port, gpu)| Reverse(nearness(port, gpu)));
    let mut rails_of = vec![0; gpus];
    // The second pass places what an uneven division has left over.
    for spare in [0, 1] {
        for &(port, gpu) in &pairs {
            let has_room = if ports >= gpus {
                served[port].is_empty() && rails_of[gpu] < ports / gpus + spare
            } else {
                rails_of[gpu] == 0 && served[port].len() < gpus / ports + spare
            };
            if has_room {
                served[port].push(gpu);
                rails_of[gpu] += 1;
            }
        }
    }
    served.iter_mut().for_each(|gpus| gpus.sort_unstable());
    served
}

/// With no bridges to go by: in order, within each NUMA node.
pub fn by_numa_node(ports: &[&Port], gpus: &[Gpu]) -> Vec<Vec<usize>> {
    evenly(ports.len(), gpus.len(), |port, gpu| {
        usize::from(ports[port].numa_node == gpus[gpu].numa_node)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_port_and_every_gpu_gets_a_share_however_near_they_are() {
        let mut random = fastrand::Rng::with_seed(3);
        for (ports, gpus) in (1..=16).flat_map(|ports| (1..=8).map(move |gpus| (ports, gpus))) {
            let nearness: Vec<_> = (0..ports * gpus).map(|_| random.usize(..4)).collect();
            let served = evenly(ports, gpus, |port, gpu| nearness[port * gpus + gpu]);
            assert!(served.iter().all(|own| (1..=gpus.div_ceil(ports)).contains(&own.len())));
            for gpu in 0..gpus {
                let rails = served.iter().filter(|own| own.contains(&gpu)).count();
                assert!((1..=ports.div_ceil(gpus)).contains(&rails), "{ports} for {gpus}");
            }
        }
    }
}
