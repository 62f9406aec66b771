//! Turns the errors of NVIDIA's libraries into failures that say what to try.

use fabprov_model::bench::{Failure, Outcome};

pub trait Explain {
    fn explain(self) -> Failure;
}

pub trait Explained<T> {
    fn explained(self) -> Outcome<T>;
}

impl<T, E: Explain> Explained<T> for Result<T, E> {
    fn explained(self) -> Outcome<T> {
        self.map_err(E::explain)
    }
}
