//! Sends a file of the controller's to an agent, a few small pieces at a time.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;

use fabprov_host::resources::Upload;
use fabprov_host::system::files::IoContext;
use fabprov_model::error::Result;
use fabprov_protocol::Request;
use fabprov_protocol::request::Chunk;
use tokio::sync::Semaphore;

/// A connection's buffers stay as large as they have ever been, and there may be thousands.
const CHUNK_BYTES: u64 = 24 << 10;
const CHUNKS_IN_FLIGHT: usize = 16;
/// With the two above, this bounds the controller's memory whatever the size of the fleet.
static UPLOADS_AT_ONCE: Semaphore = Semaphore::const_new(16);

/// `send` has to send at once, and not when its answer is awaited.
pub async fn upload<T, Answer: Future<Output = Result<T>>>(
    task: &str,
    upload: &Upload,
    send: impl Fn(Request) -> Answer,
) -> Result<()> {
    let _turn = if upload.size > CHUNK_BYTES { UPLOADS_AT_ONCE.acquire().await.ok() } else { None };
    let mut file = File::open(&upload.path).at("read", &upload.path)?;
    let mut in_flight = VecDeque::new();
    // An empty file is one empty chunk.
    for offset in (0..upload.size.max(1) as usize).step_by(CHUNK_BYTES as usize) {
        let mut bytes = Vec::new();
        (&mut file).take(CHUNK_BYTES).read_to_end(&mut bytes).at("read", &upload.path)?;
        let base64 = data_encoding::BASE64.encode(&bytes);
        in_flight.push_back(send(Request::from(Chunk {
            task: task.into(),
            upload: upload.clone(),
            offset,
            base64,
        })));
        if in_flight.len() == CHUNKS_IN_FLIGHT
            && let Some(oldest) = in_flight.pop_front()
        {
            oldest.await?;
        }
    }
    for answer in in_flight {
        answer.await?;
    }
    Ok(())
}
