//! Who meets whom in the internode test. A pair that fails does not say which end is at fault, so
//! each then meets a host that has passed.

pub type Pair = [usize; 2];

/// A bad half of a fleet has one cause, and every round takes minutes.
const RETEST_ROUNDS: usize = 2;

pub struct Pairing {
    unpaired: Vec<usize>,
    good: Vec<usize>,
    suspects: Vec<usize>,
    rounds: usize,
    /// Those that failed with a good host too, each with that host.
    pub convicted: Vec<Pair>,
}

impl Pairing {
    pub fn new(hosts: usize) -> Self {
        let (good, suspects, convicted) = Default::default();
        Self { unpaired: (0..hosts).collect(), good, suspects, rounds: 0, convicted }
    }

    /// Empty at the end. No host is in two pairs.
    pub fn next_round(&mut self) -> Vec<Pair> {
        self.rounds += 1;
        if self.unpaired.len() > 1 {
            // Neighbours in an inventory tend to share a switch, so these cross the uplinks.
            let half = self.unpaired.len() / 2;
            let paired: Vec<_> = self.unpaired.drain(..2 * half).collect();
            return (0..half).map(|first| [paired[first], paired[half + first]]).collect();
        }
        let (mut good, mut pairs) = (self.good.iter().copied(), Vec::new());
        if let Some(odd) = self.unpaired.pop() {
            // With no good host it meets a suspect, so that it is still tested.
            let partner = good.next().or(self.suspects.first().copied());
            pairs.extend(partner.map(|partner| [partner, odd]));
        }
        while self.rounds <= 1 + RETEST_ROUNDS
            && !self.suspects.is_empty()
            && let Some(partner) = good.next()
        {
            pairs.push([partner, self.suspects.remove(0)]);
        }
        pairs
    }

    pub fn record(&mut self, pair: Pair, passed: bool) {
        let [partner, host] = pair;
        if passed {
            self.suspects.retain(|suspect| !pair.contains(suspect));
            let fresh: Vec<_> = pair.into_iter().filter(|host| !self.good.contains(host)).collect();
            self.good.extend(fresh);
        } else if self.good.contains(&partner) {
            self.convicted.push([host, partner]);
        } else if self.rounds == 1 {
            self.suspects.extend(pair);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_host_is_tested_and_only_bad_ones_are_convicted() {
        for hosts in 2..=9 {
            for faults in 0..1u32 << hosts {
                let is_bad = |host: &usize| faults >> host & 1 == 1;
                let (mut pairing, mut tested) = (Pairing::new(hosts), BTreeSet::new());
                for round in 0.. {
                    let (pairs, mut seated) = (pairing.next_round(), BTreeSet::new());
                    assert!(pairs.iter().flatten().all(|host| seated.insert(*host)) && round < 4);
                    if pairs.is_empty() {
                        break;
                    }
                    tested.extend(seated);
                    pairs.iter().for_each(|pair| pairing.record(*pair, !pair.iter().any(is_bad)));
                }
                assert_eq!(tested.len(), hosts);
                assert!(pairing.convicted.iter().all(|[host, _]| is_bad(host)));
                if faults.count_ones() == 1 && hosts > 3 {
                    assert_eq!(pairing.convicted.len(), 1, "{hosts} hosts, faults {faults:b}");
                }
            }
        }
    }
}
