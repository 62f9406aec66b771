//! What a worker holds between commands, and what each command has to provide.

use std::any::Any;

use fabprov_model::bench::{Command, Failure, Outcome};

/// At most one of each type: an open GPU, the end of a link, a rank.
#[derive(Default)]
pub struct State(Vec<Box<dyn Any>>);

impl State {
    pub(super) fn keep<T: Any>(&mut self, opened: T) {
        self.0.retain(|kept| !kept.is::<T>());
        self.0.push(Box::new(opened));
    }

    pub(super) fn get<T: Any>(&mut self, what: &str) -> Outcome<&mut T> {
        self.0.iter_mut().find_map(|kept| kept.downcast_mut()).ok_or_else(|| not_opened(what))
    }
}

pub trait Run: Command {
    fn run(self, state: &mut State) -> Outcome<Self::Answer>;
}

pub(super) fn opened<'a, T>(slot: &'a mut Option<T>, what: &str) -> Outcome<&'a mut T> {
    slot.as_mut().ok_or_else(|| not_opened(what))
}

fn not_opened(what: &str) -> Failure {
    Failure::failed(format!("the worker has not opened {what}"))
}
