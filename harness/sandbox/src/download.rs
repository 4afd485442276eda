//! Files on their way out of a sandbox.

use std::{
    fs::File,
    io::{self, Seek},
    pin::pin,
};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use tokio::io::AsyncWriteExt;

pub enum Download {
    /// A tar archive whose entries start with the path's last part.
    Archive(File),
    Missing,
    TooLarge,
}

/// Into an unnamed file. The inner error is the stream's.
pub(crate) async fn spool<E>(
    pieces: impl Stream<Item = Result<Bytes, E>>,
    max_bytes: u64,
) -> io::Result<Result<Download, E>> {
    let (mut file, mut size) = (tokio::fs::File::from_std(tempfile::tempfile()?), 0);
    let mut pieces = pin!(pieces);
    while let Some(piece) = pieces.next().await {
        let piece = match piece {
            Ok(piece) => piece,
            Err(cause) => return Ok(Err(cause)),
        };
        size += piece.len() as u64;
        if size > max_bytes {
            return Ok(Ok(Download::TooLarge));
        }
        file.write_all(&piece).await?;
    }
    file.flush().await?;
    let mut file = file.into_std().await;
    file.rewind()?;
    Ok(Ok(Download::Archive(file)))
}
