//! Asks about many steps in one round trip. The agent looks at each only if those before it had
//! nothing to do.

use fabprov_host::resources::Diff;
use fabprov_model::error::{ErrorKind, Result};
use fabprov_protocol::request::AssessAfter;

use super::host_run::HostRun;
use super::tasks::Part;
use crate::report::{Outcome, Status};

/// Asking in the step's own turn fixes these.
const ASKED_AGAIN: [ErrorKind; 3] =
    [ErrorKind::Lost, ErrorKind::NeedsPassword, ErrorKind::NeedsUpload];

#[derive(Default)]
pub struct Findings {
    /// Of the first parts, which have nothing to do.
    pub settled: Vec<Outcome>,
    /// What was seen of the next, unless that has to be asked again.
    pub next: Option<Result<Diff>>,
}

/// `parts` are of one task, and `after` are tasks that have been asked about already. `None` if
/// nothing was sent.
pub fn ask<'a>(
    host: &'a HostRun<'_>,
    parts: &[Part],
    mut after: Vec<String>,
) -> Option<impl Future<Output = Findings> + 'a> {
    let id = parts.first()?.id;
    let (name, options) = (&host.graph[id].name, host.call_options(id));
    // Tasks downstream wait for the last that is sent, so it is all or nothing.
    let steps: Vec<_> = parts.iter().map(|part| host.step(*part).ok()).collect::<Option<_>>()?;
    // A skip holds only if nothing upstream changes the facts, which only an answer can show.
    steps.iter().find(|step| step.is_ok())?;
    let mut questions = Vec::new();
    for (part, step) in parts.iter().zip(steps) {
        let question = match step {
            Ok(step) => {
                let after = std::mem::replace(&mut after, vec![name.clone()]);
                let request = AssessAfter { name: name.clone(), step, after };
                Ok(host.link.handle.try_send(request, &options)?)
            }
            Err(skipped) => Err(skipped),
        };
        questions.push((*part, question));
    }
    Some(async move {
        let mut findings = Findings::default();
        for (part, question) in questions {
            let answer = match question {
                Ok(call) => call.await.transpose(),
                Err(skipped) => {
                    findings.settled.push(skipped);
                    continue;
                }
            };
            match answer {
                Some(Ok(diff)) if diff.is_clean() => {
                    findings.settled.push(host.outcome_of(part, diff, Status::Ok));
                    continue;
                }
                Some(Err(error)) if ASKED_AGAIN.iter().any(|kind| error.is(*kind)) => {}
                seen => findings.next = seen,
            }
            break;
        }
        findings
    })
}
