//! `fabprov facts`

use std::collections::BTreeMap;

use clap::Args;
use fabprov_fleet::engine::Fleet;
use fabprov_model::error::{Context, Error, Result};
use serde::Serialize;
use serde_json::Value;

use super::suites::SuiteOptions;
use super::{Exit, Hosts, connector, print, print_json};
use crate::ui;
use crate::ui::text;

#[derive(Args)]
pub struct Facts {
    #[command(flatten)]
    hosts: Hosts,
}

/// One line for each value, under the name that a template would use.
fn flatten(name: String, value: &Value, lines: &mut Vec<String>) {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().for_each(|(key, value)| flatten(format!("{name}.{key}"), value, lines))
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, item)| flatten(format!("{name}[{index}]"), item, lines));
        }
        _ => lines.push(format!("  {name} = {value}\n")),
    }
}

impl Facts {
    pub(super) async fn run(self, json: bool) -> Result<Exit> {
        #[derive(Serialize)]
        struct Body<'a> {
            facts: BTreeMap<&'a str, &'a fabprov_host::facts::Facts>,
            errors: BTreeMap<&'a str, &'a Error>,
        }
        let mut project = self.hosts.load()?;
        let suites = SuiteOptions::default().load(Some(&project))?;
        let fleet =
            Fleet::reaching_nodes(&mut project, &suites.settings.profiles, &connector()?).await?;
        let (hosts, targets) = (fleet.survey().await, fleet.targets());
        fleet.close().await;
        let exit = Exit::of_hosts(&hosts);
        if json {
            let facts =
                targets.iter().map(|target| (target.name.as_str(), &target.facts)).collect();
            let errors = hosts
                .iter()
                .filter_map(|host| Some((host.name.as_str(), host.error.as_ref()?)))
                .collect();
            print_json(Body { facts, errors }, exit);
            return Ok(exit);
        }
        let mut all = Vec::new();
        for target in &targets {
            let mut lines = Vec::new();
            flatten(
                "facts".into(),
                &serde_json::to_value(&target.facts).context("encoding facts")?,
                &mut lines,
            );
            all.extend(lines.into_iter().map(|line| (target.name.as_str(), line)));
        }
        for (names, lines) in text::by_hosts(all) {
            print(&(text::heading(&names) + &text::printable(&lines.concat())));
        }
        print(&ui::tasks::problems(&hosts));
        Ok(exit)
    }
}
