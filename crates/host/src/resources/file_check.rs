//! The `check` of `file`, `line` and `block`: a command that has to accept new content first.

use std::path::Path;

use fabprov_model::error::{Context as _, Error, Result};
use serde::{Deserialize, Serialize};

use super::program::Program;
use super::{Context, Diff, Outputs};
use crate::system::files::{self, Attributes};
use crate::system::text::{is_plain_name, shell_word};

/// Stands for the path of the new content.
const PLACEHOLDER: &str = "%s";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct FileCheck(String);

impl TryFrom<String> for FileCheck {
    type Error = &'static str;

    /// Without the placeholder it would judge the old file, and accept anything.
    fn try_from(command: String) -> Result<Self, Self::Error> {
        if command.contains(PLACEHOLDER) {
            return Ok(Self(command));
        }
        Err("`check` needs `%s` where the new file's path goes, as in \"visudo -cf %s\"")
    }
}

impl FileCheck {
    fn judge(&self, path: &Path, content: &[u8], context: &Context) -> Result<()> {
        let creating = "cannot create a temporary folder";
        let folder = tempfile::Builder::new().prefix("fabprov-").tempdir().context(creating)?;
        Attributes::PRIVATE_FOLDER.set(folder.path())?;
        // Some programs go by the file's name.
        let name = Some(files::name_of(path)).filter(|name| is_plain_name(name, "._-"));
        let copy = folder.path().join(name.as_deref().unwrap_or("file"));
        files::replace(&copy, content, &Attributes::PRIVATE_FILE)?;
        let command = self.0.replace(PLACEHOLDER, &shell_word(&copy.to_string_lossy()));
        let finished = Program::Shell(command).run(None, &context.runner)?;
        if finished.status.success() {
            return Ok(());
        }
        Err(Error::new(format!("`check` refused the new {} ({})", path.display(), finished.status))
            .with_output(finished.tail)
            .hint("correct the content; nothing was written"))
    }
}

/// Makes the changes, once every file that they write has been accepted.
pub fn apply_checked(check: Option<&FileCheck>, diff: &Diff, context: &Context) -> Result<Outputs> {
    if let Some(check) = check {
        diff.writes().try_for_each(|(path, content)| check.judge(path, content, context))?;
    }
    diff.perform(&context.runner)?;
    Ok(Outputs::new())
}
