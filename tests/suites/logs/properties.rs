//! What must hold for any log. A failure prints its seed.

use fabprov_validate::Verdict;
use fastrand::Rng;

use super::written::{AllReduce, ERAS, internode, intranode, low_latency};
use super::{judge, outcome};

const SEEDS: u64 = 150;

/// One that passes on H100, or one that is too slow for it.
fn any_log(rng: &mut Rng, healthy: bool) -> String {
    let share = if healthy { 1.0 + rng.f64() / 10.0 } else { 0.1 + rng.f64() / 2.0 };
    match rng.usize(..5) {
        0 => intranode(rng.usize(..3), 300.0 * share),
        1 => internode(rng.usize(..3), 45.0 * share),
        2 => low_latency(0..16, 45.0 * share, rng.bool()),
        _ => {
            let (era, nodes) = (ERAS[rng.usize(..ERAS.len())], rng.usize(1..5));
            AllReduce { era, nodes, busbw: 450.0 * share, ..<_>::default() }.text()
        }
    }
}

fn disturb(log: &str, rng: &mut Rng) -> String {
    let prefixes =
        ["", " 0: ", "[1,0]<stdout>:", "(head, rank=0, pid=77)  0: ", "2026-05-04T03:02:01.5Z "];
    let noises = [
        "gpu0:11:12 [3] NCCL INFO Channel 00/08 :    0   1   2   3   4   5",
        "gpu1:11:12 [3] NCCL INFO NET/Socket : Using [0]eth0:192.0.2.1<0>",
        "Warning: Permanently added 'gpu1' to the list of known hosts.",
        "données \u{fffd} 日本語",
        "",
    ];
    let (prefix, ending) = (prefixes[rng.usize(..prefixes.len())], ["\n", "\r\n"][rng.usize(..2)]);
    let mut disturbed = String::new();
    for line in log.lines() {
        if rng.u8(..5) == 0 && disturbed.ends_with('\n') {
            disturbed += &format!("{}{ending}", noises[rng.usize(..noises.len())]);
        }
        let line = if rng.u8(..5) == 0 { format!("\x1b[1;32m{line}\x1b[0m") } else { line.into() };
        let glued = rng.u8(..6) == 0 && !prefix.starts_with("2026");
        disturbed += &format!("{prefix}{line}{}", if glued { "" } else { ending });
    }
    disturbed
}

#[test]
fn prefixes_colours_line_ends_glue_and_noise_change_nothing() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let log = any_log(rng, seed % 2 == 0);
        let profile = (!log.contains("Rank")).then_some("h100");
        let (clean, disturbed) = (judge(&log, profile), disturb(&log, rng));
        assert_eq!(clean.verdict, [Verdict::Pass, Verdict::Fail][seed as usize % 2], "seed {seed}");
        let found = judge(&disturbed, profile);
        assert!(found == clean, "seed {seed}: {}\n{disturbed}", outcome(&found));
    }
}

#[test]
fn a_healthy_log_cut_anywhere_before_its_last_line_is_incomplete() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let log = any_log(rng, true);
        let last_line = log.trim_end().rfind('\n').unwrap();
        // The end is where a reader is likeliest to be fooled.
        for cut in [rng.usize(..last_line), last_line - rng.usize(..300)] {
            let found = judge(&log[..cut], Some("h100"));
            assert_eq!(
                found.verdict,
                Verdict::Incomplete,
                "seed {seed}: {}\n{}",
                outcome(&found),
                &log[..cut]
            );
        }
    }
}

#[test]
fn a_slow_log_fails_beside_any_healthy_ones() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut logs = [any_log(rng, false), any_log(rng, true), any_log(rng, true)];
        rng.shuffle(&mut logs);
        assert_eq!(judge(&logs.concat(), Some("h100")).verdict, Verdict::Fail, "seed {seed}");
    }
}

#[test]
fn damage_causes_no_panic_and_no_figure_that_json_cannot_hold() {
    let huge = "9".repeat(400);
    let junk =
        ["inf", "nan", "-1", "0", "1e999", "18446744073709551615", &huge, "é", "\n", " ", "."];
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut words: Vec<_> = any_log(rng, true).split(' ').map(str::to_owned).collect();
        for _ in 0..rng.usize(1..60) {
            let place = rng.usize(..words.len());
            words[place] = junk[rng.usize(..junk.len())].to_owned();
        }
        let found = judge(&words.join(" "), Some("h100"));
        let stored = serde_json::to_string(&found).unwrap();
        assert!(
            serde_json::from_str::<fabprov_validate::Validation>(&stored).is_ok(),
            "seed {seed}"
        );
    }
}
