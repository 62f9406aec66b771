//! Who meets whom when each port's leaf is known. Ports are first tested within their leaf, where no
//! uplink can slow them, and then all at once across the spines.

use std::collections::BTreeMap;

use super::{Pair, Seat, pairing};

/// With fewer ports, a leaf has no proven peer to offer a suspect.
const SMALLEST_GROUP: usize = 3;
pub const CROSSING_ROUNDS: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub seat: Seat,
    pub leaf: Option<usize>,
    /// Leaves that are known to be joined have the same.
    pub fabric: Option<usize>,
}

/// Seats in which each leaf's part of a rail stands for a rail, each with its leaf if it has the
/// group to itself.
pub fn seats(places: &[Place]) -> Vec<(Seat, Option<usize>)> {
    let mut sizes = BTreeMap::<_, usize>::new();
    places.iter().for_each(|it| *sizes.entry((it.seat.rail, it.leaf)).or_default() += 1);
    let (mut strays, mut first_leaf) = (BTreeMap::<_, usize>::new(), BTreeMap::new());
    for (&(rail, leaf), &size) in &sizes {
        match leaf.filter(|_| size >= SMALLEST_GROUP) {
            Some(leaf) => _ = first_leaf.entry(rail).or_insert(leaf),
            None => *strays.entry(rail).or_default() += size,
        }
    }
    let group = |&Place { seat: Seat { rail, .. }, leaf, .. }: &Place| match leaf {
        Some(_) if sizes[&(rail, leaf)] >= SMALLEST_GROUP => (rail, leaf),
        _ if strays[&rail] < SMALLEST_GROUP => (rail, first_leaf.get(&rail).copied()),
        _ => (rail, None),
    };
    let mut numbers: BTreeMap<_, _> = places.iter().map(|place| (group(place), 0)).collect();
    numbers.values_mut().enumerate().for_each(|(index, number)| *number = index);
    let seat =
        |place: &Place| (Seat { rail: numbers[&group(place)], ..place.seat }, group(place).1);
    places.iter().map(seat).collect()
}

/// Rounds in which every one of `ports` meets a port of another leaf. Whole leaves face each other,
/// port for port, as routing by destination carries that without collisions.
pub fn crossings(places: &[Place], ports: &[usize]) -> Vec<Vec<Pair>> {
    type Leaves = BTreeMap<usize, Vec<usize>>;
    let mut rails = BTreeMap::<_, Leaves>::new();
    for &port in ports {
        let Place { seat, leaf: Some(leaf), fabric } = places[port] else { continue };
        rails.entry((fabric, Some(seat.rail))).or_default().entry(leaf).or_default().push(port);
    }
    let mut planes = BTreeMap::<_, Leaves>::new();
    for ((fabric, rail), leaves) in rails {
        // A rail that is all on one leaf reaches the spines only by way of another rail.
        let sizes = || leaves.values().map(Vec::len);
        let is_on_one_leaf = 3 * sizes().max().unwrap_or(0) > 2 * sizes().sum::<usize>();
        let plane = planes
            .entry((fabric, rail.filter(|_| !is_on_one_leaf || fabric.is_none())))
            .or_default();
        leaves.into_iter().for_each(|(leaf, ports)| plane.entry(leaf).or_default().extend(ports));
    }
    let round = |number: usize| {
        let pairs = planes.values().flat_map(|leaves| {
            let mut order: Vec<_> = leaves.values().cloned().collect();
            let half = if order.len() % 2 == 0 { order.len() / 2 } else { 0 };
            order[half..].rotate_left(number);
            pairing::across(&order.concat())
        });
        Vec::from_iter(pairs.filter(|(a, b)| places[*a].leaf != places[*b].leaf))
    };
    (0..CROSSING_ROUNDS).map(round).filter(|pairs| !pairs.is_empty()).collect()
}
