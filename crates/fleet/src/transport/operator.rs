//! The person at the controller, as all connections see them.

use tokio::sync::OnceCell;

use crate::events::{Ask, Events, Question};

/// The default one hears nothing and answers nothing.
#[derive(Default)]
pub struct Operator {
    pub events: Events,
    ask: Option<Ask>,
    sudo_password: OnceCell<Option<String>>,
}

impl Operator {
    pub fn new(events: Events, ask: Ask) -> Self {
        Self { events, ask: Some(ask), sudo_password: OnceCell::new() }
    }

    pub(super) async fn ask(&self, question: Question) -> Option<String> {
        let ask = self.ask?;
        tokio::task::spawn_blocking(move || ask(question)).await.ok().flatten()
    }

    /// It is asked once for all hosts.
    pub(super) async fn sudo_password(&self) -> Option<String> {
        self.sudo_password.get_or_init(|| self.ask(Question::SudoPassword)).await.clone()
    }
}
