//! Framing: a four-byte length, then JSON.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fabprov_model::error::{Context, Error, Result};
use futures_util::{SinkExt, Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::bytes::Bytes;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

const MAX_FRAME_BYTES: usize = 64 << 20;
/// With more than this waiting to be written, a sender that can wait should.
const FULL_BYTES: usize = 1 << 20;

fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec()
}

pub fn raw_frames(reader: impl AsyncRead + Unpin) -> impl Stream<Item = Result<Bytes>> + Unpin {
    FramedRead::new(reader, codec()).map(|frame| Ok(frame.context("reading a message")?.freeze()))
}

pub fn incoming<T: DeserializeOwned>(
    reader: impl AsyncRead + Unpin,
) -> impl Stream<Item = Result<T>> + Unpin {
    raw_frames(reader).map(|frame| serde_json::from_slice(&frame?).context("decoding a message"))
}

/// Sends without waiting, in order. The stream is closed when the last clone is dropped.
#[derive(Clone)]
pub struct Outbox {
    queue: mpsc::UnboundedSender<Bytes>,
    queued_bytes: Arc<AtomicUsize>,
}

impl Outbox {
    pub fn spawn(writer: impl AsyncWrite + Unpin + Send + 'static) -> (Self, JoinHandle<()>) {
        let (queue, mut receiver) = mpsc::unbounded_channel::<Bytes>();
        let outbox = Self { queue, queued_bytes: Arc::default() };
        let queued_bytes = outbox.queued_bytes.clone();
        let writing = tokio::spawn(async move {
            let mut frames = FramedWrite::new(writer, codec());
            // `send_all` flushes only when the queue is empty, so a batch leaves as one write.
            let mut queued =
                futures_util::stream::poll_fn(|cx| receiver.poll_recv(cx)).map(|frame| {
                    queued_bytes.fetch_sub(frame.len(), Ordering::Relaxed);
                    Ok(frame)
                });
            if frames.send_all(&mut queued).await.is_ok() {
                let _ = frames.into_inner().shutdown().await;
            }
        });
        (outbox, writing)
    }

    pub fn has_room(&self) -> bool {
        self.queued_bytes.load(Ordering::Relaxed) < FULL_BYTES
    }

    /// A closed stream is not an error here: its reader reports that.
    pub fn send(&self, message: &impl Serialize) -> Result<()> {
        let frame = serde_json::to_vec(message).context("encoding a message")?;
        if frame.len() > MAX_FRAME_BYTES {
            let limit = MAX_FRAME_BYTES >> 20;
            return Err(Error::new(format!("a message is over the limit of {limit} MiB")));
        }
        self.queued_bytes.fetch_add(frame.len(), Ordering::Relaxed);
        let _ = self.queue.send(frame.into());
        Ok(())
    }
}
