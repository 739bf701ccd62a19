//! What passes between a relay and its bridge: lines, each after a byte that says what it is.

use std::io;

use serde::{Deserialize, Serialize};
use spendgate_wire::MAX_BODY_BYTES;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;

#[derive(Debug)]
pub(super) enum Frame {
    /// A line from the client, or for it.
    Client(Vec<u8>),
    /// A line from the server, or for it.
    Server(Vec<u8>),
    Signal(Signal),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Signal {
    Hello(Hello),
    ClientClosed,
    /// The server could not be started. This text, like `how` below, is shown after the server's name.
    ServerAbsent(String),
    ServerEnded {
        how: String,
        failed: bool,
    },
    /// The bridge asks the relay to start the server.
    StartServer,
    /// The bridge asks the relay to close the server's input.
    CloseServer,
    /// Either side tells the other that it is stopping.
    Quit {
        failed: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Hello {
    pub(super) name: String,
    /// A digest of the server's command, whose arguments may hold credentials.
    pub(super) command: String,
    pub(super) max_result_bytes: Option<usize>,
    /// The server's credentials, for the run to redact. The client may have read them from a file, in which
    /// case the run does not know them yet.
    pub(super) credentials: Vec<(String, String)>,
}

/// One end of a link. Its queues are unbounded, so a side that stops reading cannot block the other.
pub(super) struct Link {
    pub(super) sender: Sender,
    pub(super) frames: UnboundedReceiver<Frame>,
    reading: JoinHandle<()>,
}

#[derive(Clone)]
pub(super) struct Sender(UnboundedSender<Vec<u8>>);

impl Link {
    pub(super) fn over(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (input, output) = tokio::io::split(stream);
        let (arrived, frames) = mpsc::unbounded_channel();
        let reading = tokio::spawn(async move {
            // The limit leaves room for the tag byte, and for a result that a fault has made larger.
            let _ = read_lines(input, 2 * MAX_BODY_BYTES, |line| {
                decode(line).is_some_and(|frame| arrived.send(frame).is_ok())
            })
            .await;
        });
        Self { sender: Sender(write_lines(output).0), frames, reading }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.reading.abort();
    }
}

impl Sender {
    /// Sends a frame. A closed link is ignored here, because the reading side notices it.
    pub(super) fn send(&self, frame: Frame) {
        let (tag, mut line) = match frame {
            Frame::Client(line) => (b'c', line),
            Frame::Server(line) => (b's', line),
            Frame::Signal(signal) => (b'!', serde_json::to_vec(&signal).unwrap_or_default()),
        };
        line.insert(0, tag);
        let _ = self.0.send(line);
    }

    pub(super) fn signal(&self, signal: Signal) {
        self.send(Frame::Signal(signal));
    }
}

fn decode(line: Vec<u8>) -> Option<Frame> {
    match line.split_first()? {
        (b'c', line) => Some(Frame::Client(line.to_vec())),
        (b's', line) => Some(Frame::Server(line.to_vec())),
        (b'!', signal) => serde_json::from_slice(signal).ok().map(Frame::Signal),
        _ => None,
    }
}

/// Gives `each` every line, without its line feed, until it returns false.
pub(super) async fn read_lines(
    input: impl AsyncRead + Unpin,
    most_bytes: usize,
    mut each: impl FnMut(Vec<u8>) -> bool,
) -> io::Result<()> {
    let mut input = BufReader::new(input);
    loop {
        let mut line = Vec::new();
        if (&mut input).take(most_bytes as u64 + 1).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        line.pop_if(|last| *last == b'\n');
        if line.len() > most_bytes {
            return Err(io::Error::other(format!("a line is over the limit of {} MiB", most_bytes >> 20)));
        }
        if !each(line) {
            return Ok(());
        }
    }
}

/// Writes the lines that it is sent. The task ends, and drops `output`, when the last sender is gone.
pub(super) fn write_lines(
    mut output: impl AsyncWrite + Unpin + Send + 'static,
) -> (UnboundedSender<Vec<u8>>, JoinHandle<()>) {
    let (sender, mut lines) = mpsc::unbounded_channel::<Vec<u8>>();
    let writing = tokio::spawn(async move {
        while let Some(mut line) = lines.recv().await {
            line.push(b'\n');
            if output.write_all(&line).await.is_err() || output.flush().await.is_err() {
                return;
            }
        }
    });
    (sender, writing)
}
