//! Who meets whom. Within a round, no one meets twice.

pub type Pair = (usize, usize);

/// Each of the first half with its counterpart in the second. Neighbours in an inventory tend to
/// share a switch, so this sends as much as it can over the uplinks.
pub fn across(members: &[usize]) -> Vec<Pair> {
    let (first, second) = members.split_at(members.len() / 2);
    first.iter().copied().zip(second.iter().copied()).collect()
}

pub fn tournament_rounds(members: usize) -> usize {
    if members < 2 { 0 } else { members.next_multiple_of(2) - 1 }
}

/// One round of the circle method: the last seat stays, and the others rotate.
pub fn tournament(members: &[usize], round: usize) -> Vec<Pair> {
    let circle = tournament_rounds(members.len());
    if round >= circle {
        return Vec::new();
    }
    let facing =
        (1..=circle / 2).map(|step| ((round + step) % circle, (round + circle - step) % circle));
    let seats = facing.chain([(round, circle)]);
    seats.filter_map(|(a, b)| Some((*members.get(a)?, *members.get(b)?))).collect()
}

/// Pairs each member with the next one that `allowed` accepts.
pub fn neighbours(mut members: Vec<usize>, allowed: impl Fn(usize, usize) -> bool) -> Vec<Pair> {
    let mut pairs = Vec::new();
    while let Some(last) = members.pop() {
        if let Some(position) = members.iter().rposition(|&other| allowed(other, last)) {
            pairs.push((members.remove(position), last));
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_tournament_has_every_pair_once_in_disjoint_rounds() {
        for count in 0..20usize {
            let members: Vec<_> = (100..100 + count).collect();
            let mut met = BTreeSet::new();
            for round in 0..=tournament_rounds(count) {
                let mut seated = BTreeSet::new();
                for (a, b) in tournament(&members, round) {
                    assert!(
                        seated.insert(a) && seated.insert(b) && met.insert((a.min(b), a.max(b)))
                    );
                }
            }
            assert_eq!(met.len(), count * count.saturating_sub(1) / 2);
        }
        assert_eq!([tournament_rounds(8), tournament_rounds(7)], [7, 7]);
    }
}
