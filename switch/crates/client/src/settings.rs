//! The settings of a session, and how they are proposed in an open or checked against one.

use std::time::Duration;

use matip_common::limits::UDP_PACKET_BYTES;
use matip_wire::batap;
use matip_wire::charset::Charset;
use matip_wire::matip::{self, Coding, Hld, Hlds, Open, Refusal};

/// How a session works. The default is ASCII without BATAP or HLDs.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Whether each message is acknowledged by BATAP. Both ends have to agree.
    pub batap: bool,
    /// The coding that the open names.
    pub coding: Coding,
    /// Translates BATAP's trailers and acknowledgements when the coding is not ASCII. Messages are not translated.
    pub charset: Option<&'static Charset>,
    /// This end's HLD.
    pub hld: Option<Hld>,
    /// The other end's HLD.
    pub peer_hld: Option<Hld>,
    /// How many messages may be unacknowledged, from 1 to 999.
    pub window: u16,
    /// How long to wait for any answer, and so before a message is repeated. It must be more than zero.
    pub timeout: Duration,
    /// How often to send one message before giving up.
    pub tries: u32,
    /// Whether the peer is told to stop sending as the session opens, so that it keeps its own queue.
    pub sends_only: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            batap: false,
            coding: Coding::Ascii,
            charset: None,
            hld: None,
            peer_hld: None,
            window: 7,
            timeout: Duration::from_secs(30),
            tries: 3,
            sends_only: false,
        }
    }
}

impl Settings {
    /// The longest message that one packet holds, which is a little shorter over UDP.
    pub fn max_message_len(&self, over_udp: bool) -> usize {
        let payload = if over_udp { UDP_PACKET_BYTES - matip::HEADER_LEN } else { matip::MAX_PAYLOAD };
        payload - if self.batap { batap::TRAILER_LEN } else { 0 }
    }

    /// Translates one byte from ASCII to the session's coding.
    pub(crate) fn encode(&self, ascii: u8) -> u8 {
        self.charset.map_or(ascii, |charset| charset.write(ascii))
    }

    pub(crate) fn open(&self) -> Open {
        let hlds = Hlds { sender: self.hld.unwrap_or(Hld(0)), recipient: self.peer_hld.unwrap_or(Hld(0)) };
        let hlds = self.hld.or(self.peer_hld).map(|_| hlds);
        Open { coding: self.coding, batap: self.batap, gateway: false, hlds }
    }

    /// Why a peer's open does not fit these settings, if it does not.
    pub(crate) fn refusal(&self, open: Open) -> Option<Refusal> {
        if open.coding != self.coding {
            Some(Refusal::Mismatch)
        } else if open.batap != self.batap {
            Some(Refusal::Protection)
        } else if self.peer_hld.is_some() && self.peer_hld != open.hlds.map(|hlds| hlds.sender) {
            Some(Refusal::UnknownSender)
        } else if self.hld.zip(open.hlds).is_some_and(|(hld, hlds)| hld != hlds.recipient) {
            Some(Refusal::WrongRecipient)
        } else {
            None
        }
    }
}
