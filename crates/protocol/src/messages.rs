//! The frames that cross the wire, and what ties each request to its answer.

use fabprov_host::facts::{Facts, PackageList, Snapshot, health};
use fabprov_host::resources::{Converged, Diff, Offer};
use fabprov_model::bench::{AnyAnswer, Outcome};
use fabprov_model::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::job::JobEnd;
use crate::journal::Journals;
use crate::request;

#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    pub id: u64,
    pub as_root: bool,
    pub request: Request,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Progress {
        id: u64,
        line: String,
    },
    /// The call is queued behind other work, so its clock has not started.
    Waiting {
        id: u64,
    },
    Done {
        id: u64,
        result: Result<Box<Reply>>,
    },
}

/// A request, with the type of its answer.
pub trait Rpc: Into<Request> + Clone + Send + 'static {
    type Answer: Send + 'static;

    fn answer_in(reply: Reply) -> Result<Self::Answer>;
}

fn another_answer() -> Error {
    Error::new("the agent answered a different question")
        .hint("reinstall fabprov and fabprov-agent from the same build")
        .of_kind(ErrorKind::OtherBuild)
}

macro_rules! messages {
    ($($name:ident -> $answer:ty,)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Request { $($name(Box<request::$name>),)* }

        #[derive(Debug, Serialize, Deserialize)]
        #[allow(clippy::large_enum_variant, reason = "it travels in a box")]
        pub enum Reply { $($name($answer),)* }

        $(impl From<request::$name> for Request {
            fn from(request: request::$name) -> Self { Self::$name(Box::new(request)) }
        }

        impl Rpc for request::$name {
            type Answer = $answer;

            fn answer_in(reply: Reply) -> Result<$answer> {
                if let Reply::$name(answer) = reply { Ok(answer) } else { Err(another_answer()) }
            }
        })*
    };
}

/// Gives every request, with the type of its answer, to another macro.
#[macro_export]
macro_rules! with_requests {
    ($then:ident) => {
        $then! {
            Hello -> String,
            Ping -> (),
            ReadFacts -> Facts,
            ReadSnapshot -> Snapshot,
            ReadPackages -> PackageList,
            ReadUsers -> Vec<String>,
            ReadHostKey -> Option<String>,
            ReadHealth -> health::Readings,
            Hold -> Journals,
            Release -> (),
            Abandon -> (),
            SudoPassword -> (),
            ReadJournals -> Journals,
            WriteJournal -> (),
            Assess -> Diff,
            AssessAfter -> Option<Diff>,
            Converge -> Converged,
            Chunk -> (),
            MakeOffer -> Offer,
            Confirm -> (),
            RunBench -> Outcome<AnyAnswer>,
            StopWorker -> (),
            RunJob -> JobEnd,
            StopJob -> (),
        }
    };
}

with_requests!(messages);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hello_reads_the_same_in_every_build() {
        let call = Call { id: 1, as_root: false, request: request::Hello.into() };
        let json = r#"{"id":1,"as_root":false,"request":{"Hello":null}}"#;
        assert_eq!(serde_json::to_string(&call).unwrap(), json);
        let answer = Answer::Done { id: 1, result: Ok(Box::new(Reply::Hello("b".into()))) };
        let json = r#"{"Done":{"id":1,"result":{"Ok":{"Hello":"b"}}}}"#;
        assert_eq!(serde_json::to_string(&answer).unwrap(), json);
    }

    #[test]
    fn one_empty_answer_does_not_pass_for_another() {
        assert!(request::Confirm::answer_in(Reply::Confirm(())).is_ok());
        assert!(request::Confirm::answer_in(Reply::Ping(())).is_err());
    }
}
