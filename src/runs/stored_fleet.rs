//! A host that is validated alone has no neighbours to be compared with. The figures that the
//! baseline holds of other hosts of its kind stand in for them.

use std::collections::BTreeMap;

use fabprov_host::facts::Section;
use fabprov_model::stat::{Stat, quantile, sorted};
use fabprov_validate::{Code, Finding, Measurement, Sheet, figure};

use super::{FigureChange, Key, Run};

/// Hosts differ more from each other than one does from day to day.
const TOLERANCE_FACTOR: f64 = 2.0;

/// The models of its GPUs, and the number of its ports.
fn kind_of(run: &Run, host: &str) -> Option<(Vec<String>, usize)> {
    let state = run.host(host)?.after.as_ref()?;
    let values =
        |section| run.states.section(state, section).into_iter().flat_map(|it| it.values());
    Some((values(Section::Gpu).cloned().collect(), values(Section::Port).count()))
}

/// `stored` gives each figure of the baseline with its run, and `earlier` loads such a run.
pub fn judge<'a>(
    run: &Run,
    now: &BTreeMap<Key, &Measurement>,
    stored: impl Iterator<Item = (&'a Key, Stat, u32)>,
    tolerance: f64,
    earlier: impl Fn(u32) -> Option<Run>,
    sheet: &mut Sheet,
) {
    let [host] = &run.hosts[..] else { return };
    let Some(kind) = kind_of(run, &host.name) else { return };
    let (mut runs, mut of_others) = (BTreeMap::new(), BTreeMap::<_, Vec<Stat>>::new());
    for (key, stat, id) in stored {
        let Some(other) = key.subject.host_name().filter(|other| *other != host.name) else {
            continue;
        };
        let then = runs.entry(id).or_insert_with(|| earlier(id));
        if then.as_ref().and_then(|then| kind_of(then, other)).as_ref() == Some(&kind) {
            of_others.entry((key.metric, &key.settings)).or_default().push(stat);
        }
    }
    for (key, measurement) in now.iter().filter(|(key, _)| key.subject.host_name().is_some()) {
        let Some(others) = of_others.get(&(key.metric, &key.settings)) else { continue };
        let median = quantile(&sorted(others.iter().map(|stat| stat.median)), 0.5);
        let change = FigureChange::new(
            key,
            Stat { median, ..others[0] },
            measurement,
            tolerance * TOLERANCE_FACTOR,
        );
        let finding = change.regressed.then(|| {
            let (own, usual, unit) = (figure(change.after), figure(median), key.metric.unit());
            let evidence =
                format!("{}: {own} {unit}; the stored fleet's median is {usual}", change.label);
            Finding::new(Code::BELOW_FLEET, key.subject.clone(), evidence)
        });
        sheet.check(&format!("fleet.{}", key.metric.key()), &key.subject).judged(finding);
    }
}
