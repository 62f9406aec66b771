//! What is happening now. The engine and the suites emit events; only `ui` draws them.

use tokio::sync::mpsc;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub host: String,
    /// A task, a suite, or `connect`.
    pub activity: String,
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EventKind {
    /// Work began or moved to a new stage.
    Started(String),
    /// The last line that a long step printed.
    Line(String),
    /// The work ended, with a few words on how. Without them, it leaves no line behind.
    Ended(Option<String>),
}

/// What only the operator can answer.
pub enum Question {
    SudoPassword,
    /// Of the login on the hosts.
    SshPassword,
    /// Any other, in the words of the system's ssh.
    OfSsh(String),
    /// Of this key file.
    Passphrase(std::path::PathBuf),
}

/// It blocks until it has the answer. `None` if there is nobody to ask.
pub type Ask = fn(Question) -> Option<String>;

/// The sending end of the event stream. The default one discards everything.
#[derive(Clone, Debug, Default)]
pub struct Events(Option<mpsc::UnboundedSender<Event>>);

impl Events {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(Some(sender)), receiver)
    }

    pub fn emit(&self, host: &str, activity: &str, kind: EventKind) {
        if let Some(sender) = &self.0 {
            // A closed display must not stop the work.
            let _ = sender.send(Event { host: host.into(), activity: activity.into(), kind });
        }
    }
}
