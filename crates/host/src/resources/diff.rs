//! The difference between a host and a task, as a value.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fabprov_model::error::Result;
use serde::{Deserialize, Serialize};

use super::Action;
use crate::system::files::{Attributes, Mode};
use crate::system::process::Runner;
use crate::system::text::TextFile;

const MAX_DIFFED_BYTES: usize = 1 << 20;

pub type Outputs = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Change {
    pub summary: String,
    /// The hunks of a unified diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// There is a diff, but the file is private or the task is `sensitive`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub diff_hidden: bool,
}

impl Change {
    pub(super) fn hide_diff(&mut self) {
        self.diff_hidden |= self.diff.take().is_some();
    }

    /// A file may hold the secrets that came before, which are not known and so not masked. This
    /// drops the lines around each change, and if asked hides the lines that go.
    pub fn hide_old_lines(&mut self, also_removed: bool) {
        if let Some(diff) = &mut self.diff {
            let lines = diff.split_inclusive('\n').filter(|line| !line.starts_with(' '));
            *diff = lines
                .map(
                    |line| if also_removed && line.starts_with('-') { "-(hidden)\n" } else { line },
                )
                .collect();
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Diff {
    pub changes: Vec<Change>,
    pub outputs: Outputs,
    /// Why the changes would disturb running jobs, if they would.
    pub disruptive: Option<String>,
    /// What the operator should know although there is nothing to do about it here.
    pub notes: Vec<String>,
    /// Why there was nothing to judge.
    pub skipped: Option<String>,
    /// What to try if the changes remain after they were applied.
    #[serde(skip)]
    pub(super) if_stuck: Option<String>,
    #[serde(skip)]
    pub(super) actions: Vec<Action>,
    /// The files whose old text is shown, each with its place in `changes`.
    #[serde(skip)]
    quoted_files: Vec<(usize, PathBuf)>,
}

impl Diff {
    /// Before the name of an output that could not be kept. The value then says why.
    pub const UNUSABLE_OUTPUT: &str = "unusable ";

    pub fn is_clean(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn summary(&self) -> String {
        self.changes.iter().map(|change| change.summary.as_str()).collect::<Vec<_>>().join("; ")
    }

    pub(super) fn with_outputs(outputs: Outputs) -> Self {
        Self { outputs, ..Self::default() }
    }

    pub(super) fn output(&mut self, name: &str, value: impl ToString) {
        self.outputs.insert(name.into(), value.to_string());
    }

    /// A change that the kind's own `apply` makes.
    pub(super) fn change(&mut self, summary: impl Into<String>) {
        self.changes.push(Change { summary: summary.into(), diff: None, diff_hidden: false });
    }

    pub(super) fn change_text(&mut self, summary: String, old: &[u8], new: &[u8]) {
        self.changes.push(Change { summary, diff: unified(old, new), diff_hidden: false });
    }

    pub(super) fn act(&mut self, summary: impl Into<String>, action: Action) {
        self.change(summary);
        self.actions.push(action);
    }

    /// An action that is not worth a line of its own.
    pub(super) fn also(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub(super) fn write(
        &mut self,
        path: &Path,
        old: Option<&[u8]>,
        new: &[u8],
        attributes: Attributes,
    ) {
        let verb = if old.is_some() { "update" } else { "create" };
        self.change_text(format!("{verb} {}", path.display()), old.unwrap_or_default(), new);
        let place = self.changes.len() - 1;
        if attributes.mode.is_some_and(Mode::is_private) {
            self.changes[place].hide_diff();
        }
        self.quoted_files.push((place, path.into()));
        self.also(Action::Write { path: path.into(), content: new.into(), attributes });
    }

    /// The text of a file that others cannot read never leaves its host.
    pub(super) fn hide_private_files(&mut self) {
        for (place, path) in &self.quoted_files {
            if path.metadata().is_ok_and(|found| Mode::of(&found).is_private()) {
                self.changes[*place].hide_diff();
            }
        }
    }

    /// Makes `file` hold `text`, if it doesn't. A missing file counts as empty.
    pub(super) fn edit(&mut self, file: &TextFile, text: &str) {
        self.edit_as(file, text, Attributes::default());
    }

    pub(super) fn edit_as(&mut self, file: &TextFile, text: &str, attributes: Attributes) {
        if file.text() != text {
            self.write(
                &file.path,
                file.content.as_deref().map(str::as_bytes),
                text.as_bytes(),
                attributes,
            );
        }
    }

    pub(super) fn perform(&self, runner: &Runner) -> Result<()> {
        self.actions.iter().try_for_each(|action| action.perform(runner))
    }

    /// Each file that would be written, and its content.
    pub(super) fn writes(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.actions.iter().filter_map(|action| match action {
            Action::Write { path, content, .. } => Some((path.as_path(), content.as_slice())),
            _ => None,
        })
    }

    /// The content that the first write would leave.
    #[cfg(test)]
    pub(super) fn written(&self) -> Option<(&Path, &str)> {
        self.writes().next().map(|(path, content)| (path, str::from_utf8(content).unwrap()))
    }
}

/// `None` for what is too large to read, or is not text.
fn unified(old: &[u8], new: &[u8]) -> Option<String> {
    let as_text = |bytes| {
        str::from_utf8(bytes)
            .ok()
            .filter(|text| text.len() <= MAX_DIFFED_BYTES && !text.contains('\0'))
    };
    let diff = similar::TextDiff::configure()
        .timeout(Duration::from_secs(1))
        .diff_lines(as_text(old)?, as_text(new)?);
    Some(diff.unified_diff().context_radius(2).to_string()).filter(|hunks| !hunks.is_empty())
}
