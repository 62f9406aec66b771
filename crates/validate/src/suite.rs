//! What a suite is: expect, measure, judge. The first and the last are pure.

use std::time::Duration;

use fabprov_fleet::events::{EventKind, Events};
use fabprov_fleet::profiles::Profiles;
use fabprov_fleet::target::Target;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fabric;
use crate::results::{Sheet, Suite};
use crate::symptoms::deepep::Site;
use crate::topology::Node;
use crate::values::Floors;

/// What is known of the hosts before anything is measured.
pub struct Scene<'a> {
    /// Those that the suite may test.
    pub nodes: Vec<&'a Node<'a>>,
    pub profiles: &'a Profiles,
    pub deepep: Site<'a>,
    pub fabric: &'a fabric::Settings,
}

/// The way to those hosts.
pub struct Context<'a> {
    pub scene: &'a Scene<'a>,
    /// In the order of `scene.nodes`.
    pub targets: Vec<&'a Target>,
    /// Test hosts that are busy too.
    pub force: bool,
    /// How long the soak lasts, if this suite has a part in one.
    pub burn: Option<Duration>,
    pub suite: Suite,
    pub events: &'a Events,
}

impl<'a> Context<'a> {
    pub fn hosts(&self) -> impl Iterator<Item = (&'a Node<'a>, &'a Target)> {
        self.scene.nodes.iter().copied().zip(self.targets.iter().copied())
    }

    pub fn progress(&self, target: &Target, stage: &str) {
        self.events.emit(&target.name, self.suite.name(), EventKind::Started(stage.to_owned()));
    }
}

/// A suite's settings implement this.
#[expect(async_fn_in_trait, reason = "suites run on one thread, so no future has to be Send")]
pub trait Testing {
    /// All that was measured. It is stored, and can be judged again.
    type Readings: Default + Serialize + DeserializeOwned;

    /// Lists every check on every subject.
    fn expect(&self, scene: &Scene, sheet: &mut Sheet);

    /// Ctrl-C drops this future, so each reading goes into `readings` as soon as it is taken.
    async fn measure(&self, context: &Context<'_>, readings: &mut Self::Readings);

    /// The suite's part of a soak. Those of all suites run together, once each has measured.
    async fn soak(&self, _: &Context<'_>, _: &mut Self::Readings) {}

    /// Closes the checks for which there are readings.
    fn judge(&self, scene: &Scene, readings: &Self::Readings, sheet: &mut Sheet);

    /// The user's. Each is a check of its own, which passes once a figure has been held to it.
    fn floors(&self) -> Option<&Floors> {
        None
    }
}

/// A soak is measured in stretches, so that one that is cut short has kept what it saw.
pub fn stretch_of(soak: Duration) -> Duration {
    (soak / 120).clamp(Duration::from_secs(10), Duration::from_secs(60)).min(soak)
}
