//! The contents of the controller's files, from their arrival until their step has used them.

use std::collections::HashMap;
use std::sync::Arc;

use fabprov_host::resources::{Received, Step};
use fabprov_host::system::sha256;
use fabprov_model::error::{Context, Error, Result};
use fabprov_protocol::request::Chunk;
use parking_lot::Mutex;

/// By task. They stay in memory, as a plan must write nothing.
#[derive(Default)]
pub struct Uploads(Mutex<HashMap<String, Received>>);

impl Uploads {
    pub fn add(&self, Chunk { task, upload, offset, base64 }: Chunk) -> Result<()> {
        let bytes =
            data_encoding::BASE64.decode(base64.as_bytes()).context("decoding an upload")?;
        let mut uploads = self.0.lock();
        let content = uploads.entry(task).or_default().entry(upload.sha256);
        let content = content.or_insert_with(|| Arc::new(vec![0; upload.size as usize]));
        let place = Arc::make_mut(content).get_mut(offset..offset + bytes.len());
        place.ok_or_else(changed)?.copy_from_slice(&bytes);
        Ok(())
    }

    /// Gives the step what has come for it. With `keep`, its next request gets that too.
    pub fn hand_to(&self, step: &mut Step, keep: bool) -> Result<()> {
        let task = &step.situation.task;
        let received = self.0.lock().remove(task).unwrap_or_default();
        if received.iter().any(|(hash, content)| sha256(&**content) != *hash) {
            return Err(changed());
        }
        if keep && !received.is_empty() {
            self.0.lock().insert(task.clone(), received.clone());
        }
        step.situation.received = received;
        Ok(())
    }
}

fn changed() -> Error {
    Error::new("the file changed on the controller during the run").hint("run the command again")
}
