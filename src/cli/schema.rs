//! `fabprov schema`, and the schemas that `init` and `playbook` leave for editors.

use std::path::Path;

use clap::{Args, ValueEnum};
use fabprov_fleet::config::shapes;
use fabprov_fleet::profiles::Profile;
use fabprov_host::system::files::IoContext;
use fabprov_model::error::Result;
use fabprov_model::shape::Shape;
use fabprov_validate::{SuiteSettings, health, waivers};
use serde_json::{Value, json};

use super::{Exit, print};
use crate::runs::{BaselineSettings, Retention};

const FOLDER: &str = ".fabprov-schemas";

#[derive(Args)]
pub struct Schema {
    of: Document,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Document {
    Inventory,
    Playbook,
    Profile,
}

/// It is as lenient as the reader: a single value may stand for a list, and a template for anything.
fn describe(shape: &Shape) -> Value {
    match shape {
        Shape::Any => json!({}),
        Shape::Boolean => json!({"type": ["boolean", "string"]}),
        Shape::Number => json!({"type": ["number", "string"]}),
        Shape::Text => json!({"type": ["string", "number", "boolean"]}),
        Shape::Choice(names) => {
            json!({"anyOf": [{"enum": names}, {"type": "string", "pattern": "[{][{%]"}]})
        }
        Shape::List(item) => {
            json!({"if": {"type": "array"}, "then": {"items": describe(item)}, "else": describe(item)})
        }
        Shape::Map(value) => json!({"additionalProperties": describe(value)}),
        Shape::Table(keys) => {
            let keys = serde_json::Map::from_iter(
                keys.iter().map(|(key, it)| (key.to_string(), describe(it))),
            );
            json!({"properties": keys, "additionalProperties": false})
        }
    }
}

impl Document {
    fn path(self) -> String {
        let name = self.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default();
        format!("{FOLDER}/{name}.json")
    }

    /// The line by which Taplo, and the editors that use it, find the schema.
    pub fn directive(self) -> String {
        format!("#:schema ./{}\n", self.path())
    }

    fn schema(self) -> String {
        let mut schema = describe(&match self {
            Self::Playbook => shapes::playbook(),
            Self::Profile => Shape::of::<Profile>(),
            Self::Inventory => shapes::inventory()
                .with("suites", Shape::of::<SuiteSettings>())
                .with("checks", Shape::Map(Shape::of::<health::SiteCheck>().into()))
                .with("waivers", Shape::List(waivers::shape().into()))
                .with("baseline", Shape::of::<BaselineSettings>())
                .with("runs", Shape::of::<Retention>()),
        });
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        format!("{schema:#}\n")
    }
}

pub fn write_all_in(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder.join(FOLDER)).at("create", &folder.join(FOLDER))?;
    Document::value_variants().iter().try_for_each(|document| {
        let path = folder.join(document.path());
        std::fs::write(&path, document.schema()).at("write", &path)
    })
}

impl Schema {
    pub(super) fn run(self) -> Exit {
        print(&self.of.schema());
        Exit::Done
    }
}
