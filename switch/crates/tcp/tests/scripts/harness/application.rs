//! The application of a script. It has one stream at a time, and acts only on what it is signalled.

use matip_tcp::{ReadStatus, Signal, StreamId};

use super::variant::Reading;
use super::{OUR_STREAM, PEERS_STREAM};
use crate::support::host::Host;

pub struct Application {
    pub stream: Option<StreamId>,
    /// As the step `is` names it.
    pub state: String,
    pub read: usize,
    /// The part of `read` that came straight from frames.
    pub read_directly: usize,
    pub written: usize,
    pub is_paused: bool,
    is_readable: bool,
    /// What the endpoint said at the last `Progress`.
    acknowledged: u64,
    reading: Reading,
    offers: usize,
}

impl Application {
    pub fn new(reading: Reading) -> Application {
        Application {
            stream: None,
            state: "absent".into(),
            read: 0,
            read_directly: 0,
            written: 0,
            is_paused: false,
            is_readable: false,
            acknowledged: 0,
            reading,
            offers: 0,
        }
    }

    pub fn offer(&mut self, bytes: &[u8]) -> bool {
        assert_eq!(self.state, "open", "bytes are offered");
        self.offers += 1;
        let takes = !self.is_paused
            && match self.reading {
                Reading::Takes => true,
                Reading::Declines => false,
                Reading::Alternates => self.offers % 2 == 1,
            };
        if takes {
            self.consume(bytes);
            self.read_directly += bytes.len();
        }
        takes
    }

    fn consume(&mut self, bytes: &[u8]) {
        assert!(PEERS_STREAM.has(self.read, bytes), "wrong bytes are read after {}", self.read);
        self.read += bytes.len();
    }

    pub fn handle(&mut self, signal: Signal, host: &Host) {
        match signal {
            Signal::Accepted { stream, .. } => {
                assert_eq!(self.stream, None, "a second stream is accepted");
                *self = Application { stream: Some(stream), ..Application::new(self.reading) };
                self.state = "open".into();
            }
            Signal::Connected { stream, .. } => {
                assert_eq!((self.stream, &*self.state), (Some(stream), "dialling"));
                self.state = "open".into();
            }
            Signal::Readable(stream) => {
                assert_eq!(self.stream, Some(stream), "{signal:?}");
                self.is_readable = true;
            }
            Signal::Progress(stream) => {
                assert_eq!(self.stream, Some(stream), "{signal:?}");
                self.acknowledged = host.endpoint.acknowledged(stream);
            }
        }
    }

    pub fn read_if_ready(&mut self, host: &mut Host) {
        let Some(stream) = self.stream else { return };
        while self.is_readable && !self.is_paused {
            let before = self.read;
            let status = host.endpoint.read(stream, &mut |bytes| self.consume(bytes));
            self.is_readable = status == ReadStatus::More;
            match status {
                ReadStatus::More => assert!(self.read > before, "a read promises more and gives nothing"),
                ReadStatus::Drained => {}
                ReadStatus::Finished => self.state = "finished".into(),
                ReadStatus::Broken(error) => self.state = format!("{error:?}"),
            }
        }
    }

    pub fn acknowledged(&self, host: &Host) -> u64 {
        let current = host.endpoint.acknowledged(self.stream.unwrap());
        assert_eq!(current, self.acknowledged, "progress was not signalled");
        current
    }

    pub fn dial(&mut self, host: &mut Host) {
        *self = Application { stream: Some(host.dial(351)), ..Application::new(self.reading) };
        self.state = "dialling".into();
    }

    pub fn write(&mut self, host: &mut Host, count: usize) {
        assert_eq!(self.write_some(host, count), count, "bytes written");
    }

    /// Returns how many bytes the endpoint has taken.
    pub fn write_some(&mut self, host: &mut Host, most: usize) -> usize {
        let count =
            host.endpoint.write(self.stream.unwrap(), OUR_STREAM.bytes(self.written, most)).unwrap_or(0);
        self.written += count;
        count
    }

    pub fn close(&mut self, host: &mut Host, reset: bool) {
        host.endpoint.close(self.stream.take().unwrap(), reset);
        self.state = "closed".into();
    }
}
