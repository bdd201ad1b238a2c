//! TLS after the handshake: data, alerts and key updates.

use rustls::client::ClientConnectionData;
use rustls::kernel::KernelConnection;
use rustls::server::ServerConnectionData;
use rustls::{AlertDescription, ContentType, ExtractedSecrets, HandshakeType, SupportedCipherSuite};

use super::record::RecordKey;
use crate::TlsError;

/// How many records in a row may carry no data. It keeps a peer from making work without ever being pushed back.
const MAX_RECORDS_WITHOUT_DATA: u8 = 32;
/// The longest handshake message, as in rustls.
const MAX_MESSAGE_BYTES: usize = 0xFFFF;
const WARNING: u8 = 1;
const FATAL: u8 = 2;

/// What is left of rustls's connection. It derives the next keys.
pub enum KeySchedule {
    Client(KernelConnection<ClientConnectionData>),
    Server(KernelConnection<ServerConnectionData>),
}

pub enum Content<'a> {
    Data(&'a [u8]),
    CloseNotify,
    Nothing,
}

pub struct Traffic {
    reading: RecordKey,
    writing: RecordKey,
    /// No data is sent from this sequence number on. It is the last that the cipher allows under one key, and is kept
    /// for the record that changes the key or closes. It is zero if one of those is due now.
    pub(super) write_limit: u64,
    last_sequence: u64,
    /// Whether close_notify or a fatal alert has been sent.
    is_closed: bool,
    /// Whether the peer has been asked to change its key, and has not done so yet.
    awaits_key_update: bool,
    has_refused_renegotiation: bool,
    records_without_data: u8,
    /// The start of a handshake message that continues in the next record.
    message: Vec<u8>,
    schedule: Box<KeySchedule>,
}

impl Traffic {
    pub fn new(secrets: ExtractedSecrets, schedule: KeySchedule) -> Result<Traffic, TlsError> {
        let suite = match &schedule {
            KeySchedule::Client(client) => client.negotiated_cipher_suite(),
            KeySchedule::Server(server) => server.negotiated_cipher_suite(),
        };
        let (is_tls13, common) = match suite {
            SupportedCipherSuite::Tls12(suite) => (false, &suite.common),
            SupportedCipherSuite::Tls13(suite) => (true, &suite.common),
        };
        let last_sequence = common.confidentiality_limit - 1;
        Ok(Traffic {
            reading: RecordKey::new(secrets.rx, is_tls13)?,
            writing: RecordKey::new(secrets.tx, is_tls13)?,
            write_limit: last_sequence,
            last_sequence,
            is_closed: false,
            awaits_key_update: false,
            has_refused_renegotiation: false,
            records_without_data: 0,
            message: Vec::new(),
            schedule: schedule.into(),
        })
    }

    /// Appends a data record to `out`. Returns false if no more can be sent, which TLS 1.2 comes to because it cannot
    /// change its keys. `out` then ends with close_notify.
    #[inline]
    pub fn seal(&mut self, data: &[u8], out: &mut Vec<u8>) -> bool {
        if self.writing.sequence() >= self.write_limit && self.update_writing_key(out).is_none() {
            self.close(out);
            return false;
        }
        self.writing.seal(ContentType::ApplicationData, data, out);
        true
    }

    /// RFC 8446, 4.6.3. If the key is used up, the peer is asked to change its own too.
    #[cold]
    fn update_writing_key(&mut self, out: &mut Vec<u8>) -> Option<()> {
        let secrets = match &mut *self.schedule {
            _ if self.is_closed => return None,
            KeySchedule::Client(client) => client.update_tx_secret(),
            KeySchedule::Server(server) => server.update_tx_secret(),
        };
        let next = RecordKey::new(secrets.ok()?, true).ok()?;
        let asks = self.write_limit > 0 && !self.awaits_key_update;
        self.writing.seal(
            ContentType::Handshake,
            &[HandshakeType::KeyUpdate.into(), 0, 0, 1, asks.into()],
            out,
        );
        (self.writing, self.write_limit) = (next, self.last_sequence);
        self.awaits_key_update |= asks;
        Some(())
    }

    pub fn close(&mut self, out: &mut Vec<u8>) {
        self.send_last_alert(WARNING, AlertDescription::CloseNotify, out);
    }

    fn send_last_alert(&mut self, level: u8, description: AlertDescription, out: &mut Vec<u8>) {
        if !self.is_closed {
            self.writing.seal(ContentType::Alert, &[level, description.into()], out);
        }
        (self.is_closed, self.write_limit) = (true, 0);
    }

    /// Decrypts a whole record in place. Appends any alert that answers it to `out`.
    #[inline]
    pub fn open<'a>(&mut self, record: &'a mut [u8], out: &mut Vec<u8>) -> Result<Content<'a>, TlsError> {
        match self.reading.open(record) {
            Ok((ContentType::ApplicationData, data @ [_, ..])) if self.message.is_empty() => {
                self.records_without_data = 0;
                Ok(Content::Data(data))
            }
            other => {
                let outcome = other.and_then(|(kind, content)| self.handle_control(kind, content, out));
                outcome.inspect_err(|&error| self.fail(error, out))
            }
        }
    }

    #[cold]
    fn fail(&mut self, error: TlsError, out: &mut Vec<u8>) {
        match error {
            TlsError::Alert(_) => {}
            TlsError::Damaged => self.send_last_alert(FATAL, AlertDescription::BadRecordMac, out),
            _ => self.send_last_alert(FATAL, AlertDescription::UnexpectedMessage, out),
        }
    }

    #[cold]
    fn handle_control(
        &mut self,
        kind: ContentType,
        content: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Content<'static>, TlsError> {
        self.records_without_data += 1;
        match (kind, content) {
            _ if self.records_without_data > MAX_RECORDS_WITHOUT_DATA => Err(TlsError::Misbehaved),
            (ContentType::Handshake, [_, ..]) => {
                self.handle_messages(content, out).map(|()| Content::Nothing)
            }
            // No other record may come between the parts of a message (RFC 8446, 5.1).
            _ if !self.message.is_empty() => Err(TlsError::Misbehaved),
            (ContentType::ApplicationData, []) => Ok(Content::Nothing),
            (ContentType::Alert, &[level, description]) => match (level, description.into()) {
                (WARNING | FATAL, AlertDescription::CloseNotify) => Ok(Content::CloseNotify),
                // TLS 1.3 has no other warning (RFC 8446, 6).
                (WARNING, AlertDescription::UserCanceled) => Ok(Content::Nothing),
                (WARNING, _) if !self.reading.is_tls13() => Ok(Content::Nothing),
                _ => Err(TlsError::Alert(description)),
            },
            _ => Err(TlsError::Misbehaved),
        }
    }

    fn handle_messages(&mut self, content: &[u8], out: &mut Vec<u8>) -> Result<(), TlsError> {
        let mut messages = std::mem::take(&mut self.message);
        messages.extend_from_slice(content);
        let mut rest = &messages[..];
        while let Some((&[kind, high, middle, low], after_header)) = rest.split_first_chunk() {
            let length = u32::from_be_bytes([0, high, middle, low]) as usize;
            if length > MAX_MESSAGE_BYTES {
                return Err(TlsError::Misbehaved);
            }
            let Some((body, after)) = after_header.split_at_checked(length) else { break };
            self.handle_message(kind.into(), body, after.is_empty(), out)?;
            rest = after;
        }
        self.message = rest.to_vec();
        Ok(())
    }

    fn handle_message(
        &mut self,
        kind: HandshakeType,
        body: &[u8],
        ends_record: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), TlsError> {
        let (is_tls13, is_client) =
            (self.reading.is_tls13(), matches!(*self.schedule, KeySchedule::Client(_)));
        let renegotiation = if is_client { HandshakeType::HelloRequest } else { HandshakeType::ClientHello };
        match (kind, body) {
            (HandshakeType::KeyUpdate, &[asks @ (0 | 1)]) if is_tls13 && ends_record => {
                let secrets = match &mut *self.schedule {
                    KeySchedule::Client(client) => client.update_rx_secret(),
                    KeySchedule::Server(server) => server.update_rx_secret(),
                };
                (self.reading, self.awaits_key_update) = (RecordKey::new(secrets?, true)?, false);
                // The answer goes before the next data, so many requests get one, and none waits in memory.
                if asks == 1 {
                    self.write_limit = 0;
                }
            }
            // No session is ever resumed.
            (HandshakeType::NewSessionTicket, _) if is_tls13 && is_client => {}
            _ if kind == renegotiation && !is_tls13 && !self.has_refused_renegotiation => {
                self.has_refused_renegotiation = true;
                if self.writing.sequence() < self.write_limit {
                    let refusal = [WARNING, AlertDescription::NoRenegotiation.into()];
                    self.writing.seal(ContentType::Alert, &refusal, out);
                }
            }
            _ => return Err(TlsError::Misbehaved),
        }
        Ok(())
    }
}

#[cfg(test)]
impl Traffic {
    /// Appends any record to `out`, as a peer that breaks the rules would.
    pub fn seal_as(&mut self, kind: ContentType, content: &[u8], out: &mut Vec<u8>) {
        self.writing.seal(kind, content, out);
    }
}
