//! `validate --drain`: takes out the nodes that failed, and returns those that now pass.

use fabprov_fleet::interrupt;
use fabprov_fleet::schedulers::{Drain, Proof, Standing, Taken};
use fabprov_model::error::Result;

use crate::runs::{Run, Service};

async fn settle(
    drain: &Drain,
    host: &str,
    standing: &Standing,
    proof: &Proof,
) -> Result<Option<Service>> {
    let is_faulty = matches!(proof, Proof::Failed { .. });
    let standing = match standing {
        Standing::InService if !is_faulty => return Ok(None),
        Standing::InService => {
            let reason = proof.reason_to_stay_out("").unwrap_or_default();
            match drain.take_out(host, &reason).await? {
                Taken::Now => Standing::OutByUs(reason),
                Taken::Earlier(standing) => standing,
                Taken::NoRoom => return Ok(Some(Service::NoRoom)),
            }
        }
        // Read afresh, as an apply may have begun on it meanwhile.
        _ => match drain.standing(host).await? {
            // A reboot may still be owed, which only `apply` can tell.
            Standing::OutByUs(reason) if !Proof::is_maintenance(&reason) => {
                let reason = proof.reason_to_stay_out(&reason);
                match (drain.settle(host, reason.as_deref()).await?, reason) {
                    (Standing::OutByUs(_), None) => return Ok(Some(Service::Returned)),
                    (Standing::OutByUs(_), Some(reason)) => Standing::OutByUs(reason),
                    (other, _) => other,
                }
            }
            other => other,
        },
    };
    Ok(match standing {
        Standing::InService => None,
        Standing::OutByUs(reason) => Some(Service::KeptOut { reason }),
        Standing::OutByOthers(reason) => Some(Service::OutByOthers { reason }),
    })
}

/// Fills in each host's `service`. A run that was stopped changes nothing.
pub async fn follow_verdicts(drain: &Drain, run: &mut Run) {
    let Some(validation) = run.validation.as_ref().filter(|_| !interrupt::is_requested()) else {
        return;
    };
    let standings = drain.survey(false).await;
    let covered = run.hosts.iter_mut().filter(|host| drain.covers(&host.name));
    let mut hosts: Vec<_> = covered.map(|host| (validation.proof_of(&host.name), host)).collect();
    // Those that return make room for those that leave.
    hosts.sort_by_key(|(proof, _)| matches!(proof, Proof::Failed { .. }));
    for (proof, host) in hosts {
        let settled = async {
            let standings = standings.as_ref().map_err(Clone::clone)?;
            let standing = standings.get(&host.name).ok_or_else(|| Drain::unknown(&host.name))?;
            settle(drain, &host.name, standing, &proof).await
        };
        host.service = settled.await.unwrap_or_else(|error| Some(Service::Stuck { error }));
    }
}
