//! TLS on one stream of any backend. The engine sees only plain bytes, and gets TCP's acknowledgements in those.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read as _, Write as _};

use matip_common::limits;
use matip_net::{Backend, ReadStatus, StreamId};
use matip_tls::{Chain, TlsError};
use rustls::Connection;

/// The most plain bytes that one TLS record holds.
const RECORD_BYTES: usize = 16 << 10;

pub struct TlsStream {
    tls: Connection,
    stream: StreamId,
    /// Encrypted bytes that the backend has not taken yet. No data record is added until this is empty.
    unsent: Vec<u8>,
    /// How many encrypted bytes the backend has taken.
    sent: u64,
    /// Where each unacknowledged record ends, counted in encrypted bytes and in plain bytes.
    records: VecDeque<(u64, u64)>,
    /// How many plain bytes the engine has written, and how many of them the peer's TCP has acknowledged.
    taken: u64,
    acknowledged: u64,
    handshake_bytes: usize,
    certificates_taken: bool,
    /// Whether the peer has sent close_notify.
    finished: bool,
    failed: bool,
}

impl TlsStream {
    pub fn new(tls: Connection, stream: StreamId) -> Box<TlsStream> {
        Box::new(TlsStream {
            tls,
            stream,
            unsent: Vec::new(),
            sent: 0,
            records: VecDeque::new(),
            taken: 0,
            acknowledged: 0,
            handshake_bytes: 0,
            certificates_taken: false,
            finished: false,
            failed: false,
        })
    }

    /// Appends what has arrived to `plain`. After an error, `plain` still has the bytes that came before it.
    pub fn read(&mut self, backend: &mut dyn Backend, plain: &mut Vec<u8>) -> Result<ReadStatus, TlsError> {
        let (stream, mut outcome) = (self.stream, Ok(()));
        let mut decrypt = |bytes: &[u8]| outcome = outcome.and_then(|()| self.decrypt(bytes, plain));
        let read = backend.read(stream, &mut decrypt);
        // If a handshake reply or an alert cannot be written, the stream is broken, and the next read reports that.
        let _ = self.flush(backend);
        if self.unsent.len() > limits::TLS_HANDSHAKE_BYTES {
            outcome = outcome.and(Err(TlsError::HandshakeTooLong));
        }
        self.failed = outcome.is_err();
        outcome.map(|()| if self.finished { ReadStatus::Finished } else { read })
    }

    fn decrypt(&mut self, mut bytes: &[u8], plain: &mut Vec<u8>) -> Result<(), TlsError> {
        while !bytes.is_empty() && !self.finished {
            let count = self.tls.read_tls(&mut bytes).map_err(|_| TlsError::HandshakeTooLong)?;
            if self.tls.is_handshaking() {
                self.handshake_bytes += count;
            }
            let state = self.tls.process_new_packets();
            // While the stream is open this always ends in `WouldBlock`, after it has appended all that there is.
            let _ = self.tls.reader().read_to_end(plain);
            self.finished = state?.peer_has_closed();
            if self.handshake_bytes > limits::TLS_HANDSHAKE_BYTES {
                return Err(TlsError::HandshakeTooLong);
            }
        }
        Ok(())
    }

    /// Returns the peer's certificates once, when the handshake has proved that the peer holds their key.
    pub fn take_certificates(&mut self) -> Option<Chain> {
        if self.tls.is_handshaking() || std::mem::replace(&mut self.certificates_taken, true) {
            return None;
        }
        self.tls.peer_certificates().map(<[_]>::to_vec)
    }

    /// Returns how many bytes were taken: none during the handshake, and at most one record more than the backend took.
    pub fn write(&mut self, backend: &mut dyn Backend, bytes: &[u8]) -> Result<usize, ErrorKind> {
        if bytes.is_empty() {
            return backend.write(self.stream, bytes);
        }
        let mut count = 0;
        while self.flush(backend)? && count < bytes.len() && !self.tls.is_handshaking() && !self.failed {
            let record = &bytes[count..bytes.len().min(count + RECORD_BYTES)];
            // This fails once TLS 1.2's sequence numbers run out. rustls then has a close_notify ready to send.
            if let Err(error) = self.tls.writer().write_all(record) {
                let _ = self.flush(backend);
                return if count == 0 { Err(error.kind()) } else { Ok(count) };
            }
            self.collect();
            count += record.len();
            self.taken += record.len() as u64;
            self.records.push_back((self.sent + self.unsent.len() as u64, self.taken));
            // The engine must learn of every byte that may have left, so a failure waits for the next call.
            if self.flush(backend) != Ok(true) {
                break;
            }
        }
        Ok(count)
    }

    fn collect(&mut self) {
        while self.tls.wants_write() && self.tls.write_tls(&mut self.unsent).is_ok() {}
    }

    /// Returns whether the backend has taken everything. If it has not, it signals progress later.
    pub fn flush(&mut self, backend: &mut dyn Backend) -> Result<bool, ErrorKind> {
        self.collect();
        if !self.unsent.is_empty() {
            let count = backend.write(self.stream, &self.unsent)?;
            self.unsent.drain(..count);
            self.sent += count as u64;
        }
        Ok(self.unsent.is_empty())
    }

    /// Converts a count of acknowledged encrypted bytes to plain bytes. Only whole records count, since a peer can read
    /// nothing of a record until it has all of it.
    pub fn acknowledged(&mut self, on_the_wire: u64) -> u64 {
        while let Some((_, plain)) = self.records.pop_front_if(|(end, _)| *end <= on_the_wire) {
            self.acknowledged = plain;
        }
        self.acknowledged
    }

    /// Sends close_notify. Returns whether the stream may be closed now.
    pub fn close(&mut self, backend: &mut dyn Backend) -> bool {
        self.tls.send_close_notify();
        self.flush(backend) != Ok(false)
    }
}
