//! The person at the controller, as all connections see them.

use std::collections::HashMap;

use tokio::sync::{Mutex, OnceCell};

use crate::events::{Ask, Events, Question};

/// The default one hears nothing and answers nothing.
#[derive(Default)]
pub struct Operator {
    pub events: Events,
    ask: Option<Ask>,
    sudo_password: OnceCell<Option<String>>,
    ssh_password: OnceCell<Option<String>>,
    /// By ssh's prompt.
    ssh_answers: Mutex<HashMap<String, Option<String>>>,
    /// There is one terminal.
    asking: Mutex<()>,
}

impl Operator {
    pub fn new(events: Events, ask: Ask) -> Self {
        Self { events, ask: Some(ask), ..Self::default() }
    }

    pub(super) async fn ask(&self, question: Question) -> Option<String> {
        let ask = self.ask?;
        let _turn = self.asking.lock().await;
        tokio::task::spawn_blocking(move || ask(question)).await.ok().flatten()
    }

    /// It is asked once for all hosts.
    pub(super) async fn sudo_password(&self) -> Option<String> {
        self.sudo_password.get_or_init(|| self.ask(Question::SudoPassword)).await.clone()
    }

    /// It is asked once for all hosts.
    pub(super) async fn ssh_password(&self) -> Option<String> {
        self.ssh_password.get_or_init(|| self.ask(Question::SshPassword)).await.clone()
    }

    /// An answer that `lasts` serves every login that asks the same.
    pub(super) async fn answer_ssh(&self, prompt: &str, lasts: bool) -> Option<String> {
        let mut answers = self.ssh_answers.lock().await;
        if let Some(known) = answers.get(prompt) {
            return known.clone();
        }
        let answer = self.ask(Question::OfSsh(prompt.into())).await;
        if lasts {
            answers.insert(prompt.into(), answer.clone());
        }
        answer
    }
}
