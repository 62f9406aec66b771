//! The questions of a drift check, each of which waits for the answers to those before it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fabprov_model::error::Result;
use fabprov_protocol::request::AssessAfter;
use fabprov_protocol::{Reply, Request};
use futures_util::future::Either;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::answers::answer;
use crate::context::Context;

/// While more answers are coming, one waits this long, so that many leave in one packet.
const GATHERING: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct LookAhead {
    /// The last that was asked under each name.
    questions: HashMap<String, Question>,
    unanswered: Arc<Unanswered>,
}

#[derive(Clone)]
struct Question {
    /// Whether it found nothing to change; `None` until it ends.
    is_clean: watch::Receiver<Option<bool>>,
    /// Root's agent got it at once, and so can hold later ones back itself.
    is_with_root: bool,
}

#[derive(Default)]
struct Unanswered {
    count: AtomicUsize,
    none_left: Notify,
}

impl LookAhead {
    /// Has to be called in the order in which the requests came.
    pub fn ask(
        &mut self,
        request: Box<AssessAfter>,
        context: Context,
    ) -> impl Future<Output = Result<Reply>> + use<> {
        let earlier = request.after.iter().map(|name| self.questions.get(name).cloned());
        let earlier: Option<Vec<_>> = earlier.collect();
        let root_can_tell =
            earlier.as_ref().is_some_and(|all| all.iter().all(|it| it.is_with_root));
        let root = context.agent.root.running().filter(|_| context.is_for_root && root_can_tell);
        let (verdict, is_clean) = watch::channel(None);
        let question = Question { is_clean, is_with_root: root.is_some() };
        self.questions.insert(request.name.clone(), question);
        let answering = match root {
            Some(root) => Either::Left(context.send_to(&root, Request::AssessAfter(request))),
            None => Either::Right(answer_after(earlier, request, context)),
        };
        let unanswered = self.unanswered.clone();
        unanswered.count.fetch_add(1, Ordering::Relaxed);
        async move {
            let result = answering.await;
            let is_clean = matches!(&result, Ok(Reply::AssessAfter(Some(diff))) if diff.is_clean());
            verdict.send_replace(Some(is_clean));
            if unanswered.count.fetch_sub(1, Ordering::Relaxed) == 1 {
                unanswered.none_left.notify_waiters();
            } else if is_clean {
                let _ = timeout(GATHERING, unanswered.none_left.notified()).await;
            }
            result
        }
    }
}

/// `earlier` is `None` if one of them was never asked.
async fn answer_after(
    earlier: Option<Vec<Question>>,
    mut request: Box<AssessAfter>,
    context: Context,
) -> Result<Reply> {
    if !context.queue(all_clean(earlier)).await {
        return Ok(Reply::AssessAfter(None));
    }
    // Should it go on to root's agent, nothing there waits for it, and it waits for nothing.
    request.name.clear();
    request.after.clear();
    answer(Request::AssessAfter(request), &context).await
}

async fn all_clean(questions: Option<Vec<Question>>) -> bool {
    let Some(questions) = questions else { return false };
    for Question { mut is_clean, .. } in questions {
        if !is_clean.wait_for(Option::is_some).await.is_ok_and(|clean| *clean == Some(true)) {
            return false;
        }
    }
    true
}
