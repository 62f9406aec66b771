//! The keys of an inventory and of a playbook, for their schemas.

use fabprov_host::resources::KINDS;
use fabprov_model::shape::Shape;

use super::inventory::Busy;
use super::{
    DrainSettings, FabricSettings, Rollout, SshSettings, groups, host_tables, inventory, playbook,
    rollout, task,
};
use crate::schedulers::{kubernetes, slurm};

/// The tables that other crates read are left open.
pub fn inventory() -> Shape {
    let host = Shape::of::<SshSettings>()
        .or_any(host_tables::OWN_KEYS)
        .with("ssh", Shape::of::<SshSettings>());
    Shape::with_keys(inventory::KEYS)
        .with("ssh", Shape::of::<SshSettings>())
        .with("rollout", Shape::of::<Rollout>().or_any(rollout::HOOKS))
        .with("drain", Shape::of::<DrainSettings>())
        .with("fabric", Shape::of::<FabricSettings>())
        .with("busy", Shape::of::<Busy>())
        .with("slurm", Shape::of::<slurm::Settings>())
        .with("kubernetes", Shape::of::<kubernetes::Settings>())
        .with("groups", Shape::Map(Shape::with_keys(groups::KEYS).into()))
        .with("hosts", Shape::Map(host.into()))
}

pub fn playbook() -> Shape {
    let task = KINDS.iter().fold(Shape::with_keys(task::COMMON_KEYS), |task, kind| {
        // The controller turns these keys into something else before the kind reads them.
        let written =
            kind.keys.iter().fold((kind.shape)(), |own, (key, _)| own.with(key, Shape::Any));
        task.with(kind.name, written)
    });
    Shape::with_keys(playbook::KEYS).with("tasks", Shape::Map(task.into()))
}
