//! The bytes that a connection has yet to send, in order.
//!
//! Large bodies are held by reference, so memory follows the number of batches in flight and
//! not their size.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

/// A shorter body is cheaper to copy than to hand to the kernel as a piece of its own.
const SHARE_FROM_BYTES: usize = 256;

#[derive(Default)]
pub struct Outbox {
    pieces: VecDeque<Bytes>,
    /// Follows all of `pieces`.
    open: BytesMut,
}

impl Outbox {
    /// The end of the queue, to append to.
    pub fn buffer(&mut self) -> &mut BytesMut {
        &mut self.open
    }

    pub fn push_shared(&mut self, body: &Bytes) {
        if body.len() < SHARE_FROM_BYTES {
            self.open.extend_from_slice(body);
            return;
        }
        if !self.open.is_empty() {
            self.pieces.push_back(self.open.split().freeze());
        }
        self.pieces.push_back(body.clone());
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.open.is_empty()
    }

    /// The queued bytes. No piece is empty.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let open = Some(&self.open[..]).filter(|open| !open.is_empty());
        self.pieces.iter().map(|piece| &piece[..]).chain(open)
    }

    /// Forgets the first `bytes`, which have been sent.
    pub fn consume(&mut self, mut bytes: usize) {
        while let Some(piece) = self.pieces.front_mut() {
            if bytes < piece.len() {
                piece.advance(bytes);
                return;
            }
            bytes -= piece.len();
            self.pieces.pop_front();
        }
        self.open.advance(bytes);
    }

    /// Sends everything to a broker of the test's making.
    #[cfg(test)]
    pub fn take_requests<R>(&mut self, version: i16) -> Vec<(i32, R)>
    where
        R: kafka_protocol::protocol::Request,
    {
        use kafka_protocol::messages::RequestHeader;
        use kafka_protocol::protocol::Decodable;

        let mut stream = Bytes::from(self.pieces().collect::<Vec<_>>().concat());
        self.consume(stream.len());
        let mut requests = Vec::new();
        while !stream.is_empty() {
            let length = stream.get_u32() as usize;
            let mut frame = stream.split_to(length);
            let header = RequestHeader::decode(&mut frame, R::header_version(version)).unwrap();
            assert_eq!(
                (header.request_api_key, header.request_api_version),
                (R::KEY, version)
            );
            requests.push((
                header.correlation_id,
                R::decode(&mut frame, version).unwrap(),
            ));
            assert!(frame.is_empty(), "bytes follow the request");
        }
        requests
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_leave_in_order_however_the_writes_fall() {
        let large = Bytes::from((0..=255).cycle().take(700).collect::<Vec<u8>>());
        let small = Bytes::from_static(b"small");
        let expected = [b"a", &large[..], &large[..], &small[..], b"z"].concat();
        for step in [1, 7, 700, 701, 5000] {
            let mut outbox = Outbox::default();
            outbox.buffer().extend_from_slice(b"a");
            outbox.push_shared(&large);
            outbox.push_shared(&large);
            outbox.push_shared(&small);
            outbox.buffer().extend_from_slice(b"z");
            assert_eq!(outbox.pieces().nth(1).unwrap().as_ptr(), large.as_ptr());

            let mut sent = Vec::new();
            while !outbox.is_empty() {
                let write: Vec<u8> = outbox.pieces().flatten().copied().take(step).collect();
                outbox.consume(write.len());
                sent.extend(write);
            }
            assert_eq!(sent, expected, "writes of {step}");
        }
    }
}
