//! The built-in SSH client as a dialer.

mod client;
mod failure;
mod known_hosts;
mod login;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use client::Client;
use client::Connection;
use fabprov_model::error::{Context, Result};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use russh::{ChannelMsg, ChannelReadHalf};
use tokio::io::AsyncBufRead;
use tokio_util::io::StreamReader;

use super::dialer::{Carrier, Dialer, Pipes, Tail};
use super::route::Route;

pub struct Builtin {
    pub client: Arc<Client>,
    pub route: Route,
}

impl Dialer for Builtin {
    fn run<'a>(
        &'a self,
        script: &'a str,
        has_answered: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<Pipes>> {
        const OPENING: &str = "opening an SSH channel";
        Box::pin(async move {
            let connection = self.client.dial(&self.route, &[], has_answered).await?;
            let open =
                tokio::time::timeout(self.patience(), connection.handle.channel_open_session());
            let (output, input) = open.await.context(OPENING)?.context(OPENING)?.split();
            input.exec(false, script).await.context("sending the command")?;
            let stderr = Tail::default();
            Ok(Pipes {
                output: Box::pin(standard_output(output, stderr.clone())),
                input: Box::pin(input.make_writer()),
                stderr,
                host_key: connection.host_key.clone(),
                carrier: Some(Box::new(connection)),
            })
        })
    }

    /// A login can be slow, while a host is still starting, without being dead.
    fn patience(&self) -> Duration {
        self.route.timeout * 4
    }
}

impl Carrier for Connection {
    fn hang_up(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let _ = self.handle.disconnect(russh::Disconnect::ByApplication, "", "en").await;
        })
    }
}

fn standard_output(channel: ChannelReadHalf, stderr: Tail) -> impl AsyncBufRead + Send + 'static {
    let chunks =
        futures_util::stream::unfold((channel, stderr), |(mut channel, stderr)| async move {
            loop {
                match channel.wait().await? {
                    ChannelMsg::Data { data } => {
                        return Some((std::io::Result::Ok(data), (channel, stderr)));
                    }
                    ChannelMsg::ExtendedData { data, .. } => stderr.add(&data),
                    ChannelMsg::Eof | ChannelMsg::Close => return None,
                    _ => {}
                }
            }
        });
    StreamReader::new(chunks.fuse())
}
