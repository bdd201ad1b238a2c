//! Drives rustls through a handshake, and then takes the keys from it.

use std::sync::Arc;

use matip_common::limits;
use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, UnbufferedStatus};
use rustls::{ClientConfig, CommonState, ContentType, ServerConfig};

use super::record::HEADER_BYTES;
use super::traffic::{KeySchedule, Traffic};
use crate::{Chain, ServerName, TlsError};

/// The header, the content's type and the tag.
const SHORTEST_ENCRYPTED_RECORD: usize = HEADER_BYTES + 1 + 16;

pub struct Handshake {
    connection: Connection,
    /// The records that rustls still needs, because a message continues in the next.
    records: Vec<u8>,
    received_bytes: usize,
}

enum Connection {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

impl Handshake {
    pub fn accept(config: Arc<ServerConfig>) -> Result<Handshake, TlsError> {
        Ok(Handshake::new(Connection::Server(UnbufferedServerConnection::new(config)?)))
    }

    /// Appends the client's hello to `out`.
    pub fn connect(
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
        out: &mut Vec<u8>,
    ) -> Result<Handshake, TlsError> {
        let mut handshake =
            Handshake::new(Connection::Client(UnbufferedClientConnection::new(config, name)?));
        handshake.receive(&[], out).map(|_| handshake)
    }

    fn new(connection: Connection) -> Handshake {
        Handshake { connection, records: Vec::new(), received_bytes: 0 }
    }

    /// Takes one record, so that rustls never sees one that follows the handshake. Appends the answer to `out`, which
    /// after an error is an alert. Returns whether the handshake is complete.
    pub fn receive(&mut self, record: &[u8], out: &mut Vec<u8>) -> Result<bool, TlsError> {
        self.received_bytes += record.len();
        if self.received_bytes > limits::TLS_HANDSHAKE_BYTES {
            return Err(TlsError::HandshakeTooLong);
        }
        // rustls passes over early data again at each call, up to an allowance of bytes that empty records would never use.
        if record.first() == Some(&ContentType::ApplicationData.into())
            && record.len() < SHORTEST_ENCRYPTED_RECORD
        {
            return Err(TlsError::Misbehaved);
        }
        self.records.extend_from_slice(record);
        loop {
            match self.step(out) {
                Ok(true) => {}
                Ok(false) => return Ok(!self.common().is_handshaking()),
                Err(error) => {
                    while self.common().wants_write() && self.step(out).is_ok() {}
                    return Err(error);
                }
            }
        }
    }

    /// Returns whether rustls has more to do without further input.
    fn step(&mut self, out: &mut Vec<u8>) -> Result<bool, TlsError> {
        let (discard, outcome) = match &mut self.connection {
            Connection::Client(client) => obey(client.process_tls_records(&mut self.records), out),
            Connection::Server(server) => obey(server.process_tls_records(&mut self.records), out),
        };
        // After an error, rustls still refers to the records by their place.
        outcome.inspect(|_| drop(self.records.drain(..discard)))
    }

    fn common(&self) -> &CommonState {
        match &self.connection {
            Connection::Client(client) => client,
            Connection::Server(server) => server,
        }
    }

    /// Also returns the peer's certificates.
    pub fn finish(self) -> Result<(Traffic, Option<Chain>), TlsError> {
        if !self.records.is_empty() {
            return Err(TlsError::Misbehaved);
        }
        let certificates = self.common().peer_certificates().map(<[_]>::to_vec);
        let (secrets, schedule) = match self.connection {
            Connection::Client(client) => {
                client.dangerous_into_kernel_connection().map(|(keys, it)| (keys, KeySchedule::Client(it)))
            }
            Connection::Server(server) => {
                server.dangerous_into_kernel_connection().map(|(keys, it)| (keys, KeySchedule::Server(it)))
            }
        }?;
        Ok((Traffic::new(secrets, schedule)?, certificates))
    }
}

/// Does what rustls asks for. Returns how much input it has finished with, and whether it has more to do.
fn obey<Side>(status: UnbufferedStatus<'_, '_, Side>, out: &mut Vec<u8>) -> (usize, Result<bool, TlsError>) {
    let outcome = match status.state {
        Ok(ConnectionState::EncodeTlsData(mut record)) => {
            let start = out.len();
            while let Err(EncodeError::InsufficientSize(size)) = record.encode(&mut out[start..]) {
                out.resize(start + size.required_size, 0);
            }
            Ok(true)
        }
        Ok(ConnectionState::TransmitTlsData(records)) => {
            records.done();
            Ok(true)
        }
        Ok(ConnectionState::BlockedHandshake | ConnectionState::WriteTraffic(_)) => Ok(false),
        Ok(_) => Err(TlsError::Misbehaved),
        Err(error) => Err(error.into()),
    };
    (status.discard, outcome)
}
