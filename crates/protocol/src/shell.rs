//! The connection between `nigari join-shell` and the runner that holds the shell.

use std::{io, pin::Pin};

use futures::{Sink, SinkExt, StreamExt, future::ready, stream::BoxStream};
use prost::Message;
use tokio::net::UnixStream;
use tokio_util::{
    bytes::Bytes,
    codec::{FramedRead, FramedWrite, LengthDelimitedCodec},
};

use crate::ShellFrame;
pub use crate::shell_frame::Kind as Frame;

/// Takes frames for the other end.
pub type Sender = Pin<Box<dyn Sink<Frame, Error = io::Error> + Send>>;
/// The other end's frames. It ends with the connection, or at a frame that cannot be read.
pub type Receiver = BoxStream<'static, Frame>;

/// The two directions of a connection.
pub fn frames(socket: UnixStream) -> (Sender, Receiver) {
    let (reading, writing) = socket.into_split();
    let encode = |frame| ready(Ok(Bytes::from(ShellFrame { kind: Some(frame) }.encode_to_vec())));
    let received = FramedRead::new(reading, LengthDelimitedCodec::new())
        .scan((), |(), bytes| ready(bytes.ok().and_then(|it| ShellFrame::decode(it).ok()?.kind)));
    (
        Box::pin(FramedWrite::new(writing, LengthDelimitedCodec::new()).with(encode)),
        received.boxed(),
    )
}
