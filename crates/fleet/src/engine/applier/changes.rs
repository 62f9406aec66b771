//! A task in an apply: its turn, its place in the rollout, its debts, and its retries.

use std::time::Duration;

use fabprov_host::resources::{Converged, Diff, Role, Step};
use fabprov_model::error::{Error, ErrorKind, Result};
use fabprov_protocol::request::{Converge, Ticket};

use super::board::Board;
use crate::config::TaskId;
use crate::events::EventKind;
use crate::interrupt;
use crate::report::{Outcome, Status};
use crate::states::StateId;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Whether the step is known to have ended, and how. Only then may it be tried again.
pub fn has_ended(error: &Error) -> bool {
    !error.is(ErrorKind::Stalled) && !error.is(ErrorKind::CutShort)
}

impl Board<'_> {
    pub async fn state_before(&self) -> Result<StateId> {
        self.before.get_or_init(|| self.link.snapshot()).await.clone()
    }

    /// The task's step with fresh facts, or why this host skips it.
    pub async fn fresh_step(&self, id: TaskId) -> Result<Result<Step, Outcome>> {
        if self.graph[id].uses("facts") {
            self.refresh_facts().await?;
        }
        Ok(self.step(id)?.map_err(|why| Outcome::because(Status::Skipped, why)))
    }

    /// `seen` is what asking ahead found.
    pub async fn change(&self, id: TaskId, mut seen: Option<Result<Diff>>) -> Result<Outcome> {
        let task = &self.graph[id];
        let mut failures = 0;
        loop {
            let attempt = async {
                match self.fresh_step(id).await? {
                    Ok(step) => self.converge(id, &step, seen.take()).await,
                    Err(skipped) => Ok(skipped),
                }
            };
            let error = match attempt.await {
                Err(error) if failures < task.retries && has_ended(&error) => error,
                last => return last,
            };
            failures += 1;
            self.link.emit(
                &task.name,
                EventKind::Started(format!("retry {failures} of {}: {error}", task.retries)),
            );
            let pause = Duration::from_secs(1 << (failures - 1).min(5)).min(LONGEST_PAUSE);
            interrupt::unless_requested(tokio::time::sleep(pause)).await.ok_or(error)?;
        }
    }

    pub async fn converge(
        &self,
        id: TaskId,
        step: &Step,
        mut seen: Option<Result<Diff>>,
    ) -> Result<Outcome> {
        let task = &self.graph[id];
        // A look from outside the task's locks may have caught another task halfway.
        seen.take_if(|seen| seen.is_err() && !self.locks_of(id).is_empty());
        let mut may_disrupt = false;
        loop {
            let turn = self.locks.take(self.locks_of(id)).await;
            self.refuse_stalled_locks(id)?;
            let diff = match seen.take() {
                Some(seen) => seen?,
                None => self.assess(id, step).await?,
            };
            let converged = match diff
                .disruptive
                .clone()
                .or(task.disruptive.then(|| "it is marked disruptive".into()))
            {
                _ if diff.is_clean() => Converged::Done(diff.clone()),
                _ if interrupt::is_requested() => return Ok(Outcome::interrupted()),
                Some(why) if !may_disrupt => Converged::WouldDisrupt(why),
                _ => {
                    // Asked last, as the waits for the gate and for the locks can be long.
                    if may_disrupt && let Some(obstacle) = self.busy().await? {
                        return Ok(self.held(id, diff, obstacle));
                    }
                    self.make_change(id, step, &diff, may_disrupt).await?
                }
            };
            drop(turn);
            match converged {
                Converged::Done(done) => {
                    self.edit_debts(|debts| debts.pay(&task.name)).await?;
                    return Ok(self.outcome_of(id, done));
                }
                Converged::WouldDisrupt(why) => match self.wait_for_place(id).await? {
                    Ok(()) => may_disrupt = true,
                    Err(obstacle) => {
                        return Ok(Outcome {
                            disruptive: Some(why),
                            ..self.held(id, diff, obstacle)
                        });
                    }
                },
            }
        }
    }

    pub fn held(&self, id: TaskId, diff: Diff, obstacle: String) -> Outcome {
        Outcome { status: Status::Held, reason: Some(obstacle), ..self.outcome_of(id, diff) }
    }

    /// A task that stalled keeps its locks for the rest of the run.
    fn refuse_stalled_locks(&self, id: TaskId) -> Result<()> {
        let own = self.locks_of(id);
        for stalled in self.stalled.borrow().iter() {
            if self.locks_of(*stalled).iter().any(|lock| own.contains(lock)) {
                let other = &self.graph[*stalled].name;
                return Err(Error::new(format!(
                    "it works on the same things as `{other}`, which may still be running"
                ))
                .hint("apply again once that has ended")
                .of_kind(ErrorKind::Stalled));
            }
        }
        Ok(())
    }

    /// Writes down what the change will leave owed, and returns the debtors that were not yet.
    pub async fn prepare_change(&self, id: TaskId, disrupts: bool) -> Result<Vec<&str>> {
        self.state_before().await?;
        self.was_touched.set(true);
        let (cause, boot) = (&self.graph[id].name, &self.link.facts().boot_id);
        let debtors = self.debtors(id).into_iter().map(|debtor| self.graph[debtor].name.as_str());
        let new =
            debtors.filter(|debtor| !self.debts.borrow().causes(debtor).contains(cause)).collect();
        self.owe_for(id);
        let downstream = self.graph.descendants(id).into_iter().map(|id| &self.graph[id]);
        let reboots = downstream.filter(|task| task.kind.role == Role::Reboot);
        self.edit_debts(|debts| {
            reboots.for_each(|reboot| debts.renew(&reboot.name, boot));
            if disrupts {
                debts.unproven.insert(cause.clone());
            }
        })
        .await?;
        if disrupts {
            self.use_place();
        }
        Ok(new)
    }

    async fn make_change(
        &self,
        id: TaskId,
        step: &Step,
        expected: &Diff,
        may_disrupt: bool,
    ) -> Result<Converged> {
        let task = &self.graph[id];
        let new_debtors = self.prepare_change(id, may_disrupt).await?;
        self.link.emit(&task.name, EventKind::Started(expected.summary()));
        let ticket = Ticket::default();
        let result = self.call(id, Converge { step: step.clone(), may_disrupt, ticket }).await;
        self.link.facts_are_stale.set(true);
        if result.as_ref().is_err_and(|error| error.is(ErrorKind::Stalled)) {
            self.stalled.borrow_mut().push(id);
        }
        // A debt for a change that never happened could cost a needless reboot.
        let nothing_changed = match &result {
            _ if new_debtors.is_empty() => false,
            Ok(converged) => matches!(converged, Converged::WouldDisrupt(_)),
            // The step may still be running.
            Err(error) if task.kind.role == Role::Opaque || !has_ended(error) => false,
            Err(_) => self.assess(id, step).await.is_ok_and(|now| now.changes == expected.changes),
        };
        if nothing_changed {
            self.edit_debts(|debts| {
                new_debtors.iter().for_each(|debtor| debts.forgive(debtor, &task.name))
            })
            .await?;
        }
        result
    }
}
