//! The names of the suites.

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

macro_rules! names {
    ($($variant:ident $name:literal,)*) => {
        /// They run in this order.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Suite { $(#[serde(rename = $name)] $variant,)* }

        impl Suite {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

names! {
    Health "health",
    Gpu "gpu",
    Rdma "rdma",
    Nccl "nccl",
    NcclTests "nccl-tests",
    Deepep "deepep",
}

impl Suite {
    /// What `validate` runs when nothing declares or names a suite.
    pub const DEFAULT: &[Self] = &[Self::Health, Self::Gpu, Self::Rdma];

    /// Whether it would disturb a job that is running.
    pub fn is_load(self) -> bool {
        self != Self::Health
    }
}

impl std::str::FromStr for Suite {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|suite| suite.name() == name).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|suite| suite.name()).collect();
            Error::new(format!("unknown suite `{name}`"))
                .hint(format!("the suites are {}", names.join(", ")))
        })
    }
}
