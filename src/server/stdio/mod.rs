//! The stdio transport: one client, on this process's standard input and output.

mod streams;

use std::io;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::StatusCode;
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;

use super::bridge::{ActsFor, Bridge, Client, Sender};
use crate::endpoint::Endpoints;
use crate::mcp::{self, MAX_MESSAGE, Summary};
use crate::message::{Framing, Kind, Message, Reader, Spool};
use crate::pipeline::{Pipeline, Refusal, Visitor};
use crate::units::Size;

/// Serves until the input ends, and then calls `drain` with what is left to do. `stop`, or a closed output, cuts that
/// short. `overhear` is shown each result that the client gives, before the server is.
pub async fn serve<F: Future>(
    endpoints: &Endpoints,
    spool: &Spool,
    sender: Sender,
    overhear: impl Fn(&str),
    stop: impl Future<Output = ()>,
    drain: impl FnOnce(BoxFuture<'static, ()>) -> F,
) {
    let pipeline = endpoints.pipeline();
    let (client, mut messages) = Client::new(endpoints.clone(), sender.clone(), ActsFor::Stdio);
    let (bridge, gone, finished) = (Bridge::new(client), CancellationToken::new(), CancellationToken::new());
    let work = async {
        gone.run_until_cancelled(read(pipeline, spool, &bridge, &sender, overhear)).await;
        let bridge = bridge.clone();
        drain(Box::pin(async move { bridge.finish().await })).await;
        finished.cancel();
    };
    let output = async {
        tokio::select! {
            written = write(&mut messages, &finished) => if written.is_ok() { return },
            () = stop => {}
        }
        messages.close();
        bridge.abandon();
        pipeline.shutdown.abandoning.cancel();
        gone.cancel();
    };
    tokio::join!(work, output);
}

async fn read(pipeline: &Pipeline, spool: &Spool, bridge: &Arc<Bridge>, sender: &Sender, overhear: impl Fn(&str)) {
    let mut lines = Reader::new(ReaderStream::new(streams::input()), Framing::Lines, spool);
    while let Some(event) = lines.next().await {
        let line = match event {
            Ok(event) => event.message,
            Err(error) => return tracing::warn!("stopped reading the client: {error}"),
        };
        let Some(line) = line else { continue };
        let head = line.head();
        line.text().filter(|_| head.kind == Kind::Result).inspect(|result| overhear(result));
        let refusal = if line.len() > MAX_MESSAGE as u64 {
            Refusal::http(StatusCode::PAYLOAD_TOO_LARGE, format!("it is larger than {}", Size(MAX_MESSAGE as u64)))
        } else {
            match line.clone().into_chunks().collect::<io::Result<Vec<_>>>() {
                Ok(chunks) => {
                    bridge.accept(sender.clone(), mcp::Message::read(chunks.concat())).await;
                    continue;
                }
                Err(error) => Refusal::unavailable(error),
            }
        };
        let summary = Summary { id: head.id.clone(), method: head.method.clone(), ..Summary::default() };
        let (key, upstream) = (&sender.identity.caller.key, &sender.upstream.name);
        let visitor = Visitor { key, peer: None, upstream, summary: &summary };
        let reply = pipeline.recorder.turn_away(visitor, &refusal, &pipeline.router.config()).await;
        bridge.client.write(Message::from_text(reply.message)).await;
    }
}

/// Writes until `finished` and there is nothing left.
async fn write(messages: &mut mpsc::Receiver<Message>, finished: &CancellationToken) -> io::Result<()> {
    let (mut out, mut finished) = (BufWriter::new(streams::output()), pin!(finished.cancelled()));
    loop {
        let message = tokio::select! {
            biased;
            Some(message) = messages.recv() => message,
            () = &mut finished => return Ok(()),
        };
        for chunk in message.into_line() {
            out.write_all(&chunk?).await?;
        }
        if messages.is_empty() {
            out.flush().await?;
        }
    }
}
