//! Feeds a flow its segments, and guards against what smoltcp would get wrong in them. tests/tcp/ shows the faults.

use std::time::Duration;

use matip_common::limits;
use smoltcp::socket::tcp::State;
use smoltcp::wire::{TCP_HEADER_LEN, TcpPacket, TcpSeqNumber};

use super::{Flow, Line, distance, span};
use crate::xdp::frame::{EthernetHeader, Segment};
use crate::xdp::frame_queue::FrameQueue;

/// A timeout that finds the window shut leaves smoltcp without a timer. Frequent keep-alives then probe it.
const STALL_PROBE: Duration = Duration::from_millis(200);

/// No honest sequence number is this far from where the connection stands, and smoltcp's arithmetic
/// is not safe with every dishonest one.
const PLAUSIBLE: u32 = 1 << 24;

impl Flow {
    /// Returns whether the segment acknowledged anything new.
    #[inline]
    pub fn feed(&mut self, segment: &Segment<'_>, line: &mut Line<'_, impl FrameQueue>) -> bool {
        let (tcp, socket) = (&segment.tcp, self.socket());
        let (queued, state) = (socket.send_queue(), socket.state());
        let synchronised = !matches!(state, State::Listen | State::SynSent | State::SynReceived);
        let Some((next_read, first_sent)) = self.next_read.zip(self.first_sent).filter(|_| synchronised)
        else {
            self.feed_handshake(segment, line);
            return false;
        };
        let expected = next_read + socket.recv_queue();
        let unacknowledged = TcpSeqNumber(first_sent.0.wrapping_add((self.written - queued as u64) as i32));
        let (early, acknowledges) =
            (distance(expected, tcp.seq_number()), distance(unacknowledged, tcp.ack_number()));
        let finished = i32::from(!socket.may_recv() || state == State::CloseWait);
        let is_news = !tcp.payload().is_empty() || acknowledges > 0;
        if early == 0 && is_news && !tcp.fin() && !tcp.rst() && state == State::Established {
            self.ack.received(
                tcp.payload().len(),
                line.mtu.saturating_sub(segment.tcp_at + TCP_HEADER_LEN),
                line.now,
            );
        } else {
            self.ack.interrupt();
        }
        if tcp.syn() || (tcp.rst() && early != finished) {
            // RFC 5961: a peer that really has lost the connection answers with an exact reset.
            if tcp.syn() || usize::try_from(early).is_ok_and(|early| early < self.socket().recv_capacity()) {
                // smoltcp answers an empty segment from the past with an ACK, at a bounded rate.
                self.imitate(segment, expected - 1, unacknowledged, line);
            }
        } else if early.unsigned_abs() >= PLAUSIBLE
            || (tcp.ack() && !tcp.rst() && acknowledges.unsigned_abs() >= PLAUSIBLE)
        {
            return false;
        } else if finished == 1 && !tcp.rst() && early + tcp.payload().len() as i32 > 1 {
            // smoltcp would deliver bytes that lie beyond the peer's FIN (RFC 9293, 3.10.7.4).
            return false;
        } else if acknowledges < 0 && !tcp.payload().is_empty() {
            self.feed_overtaken(segment, unacknowledged, line);
        } else if early < 0 && acknowledges > 0 {
            self.feed_repeat(segment, expected, acknowledges, line);
        } else {
            self.was_reset |= tcp.rst();
            // A peer that repeats itself may not be getting our answers.
            let is_repeat = early < 0 && acknowledges == 0 && !tcp.payload().is_empty();
            if (acknowledges >= 0 && early == 0) || is_repeat {
                self.note_peer(segment);
            }
            if tcp.window_len() == 0 || self.peer_window == 0 {
                self.feed_around_zero_window(segment, acknowledges, line);
            } else {
                self.peer_window = tcp.window_len();
                self.ingress(segment.packet, line);
            }
        }
        self.socket().send_queue() < queued
    }

    #[inline]
    fn note_peer(&mut self, segment: &Segment<'_>) {
        if segment.macs() != self.heard {
            (self.heard, self.link) = (segment.macs(), EthernetHeader::reply_to(segment));
        }
    }

    #[cold]
    fn feed_around_zero_window(
        &mut self,
        segment: &Segment<'_>,
        acknowledges: i32,
        line: &mut Line<'_, impl FrameQueue>,
    ) {
        let is_current = segment.tcp.ack()
            && usize::try_from(acknowledges).is_ok_and(|count| count <= self.socket().send_queue());
        if is_current {
            self.note_window(segment.tcp.window_len(), acknowledges);
        }
        self.ingress(segment.packet, line);
        if is_current {
            self.restart_timer(segment, line);
        }
    }

    /// A keep-alive carries a filler byte, so they are frequent only while the peer has no room for one.
    fn note_window(&mut self, window: u16, acknowledges: i32) {
        let is_blocked = window == 0 && self.socket().send_queue() > acknowledges as usize;
        self.peer_window = window;
        self.socket_mut().set_keep_alive(span(if is_blocked { STALL_PROBE } else { limits::TCP_KEEP_ALIVE }));
    }

    /// When a window shuts and reopens with data in flight, smoltcp is left without a timer. Duplicate ACKs set
    /// off a fast retransmit, which starts one; with nothing in flight they do nothing.
    fn restart_timer(&mut self, segment: &Segment<'_>, line: &mut Line<'_, impl FrameQueue>) {
        if let Some(next_read) =
            self.next_read.filter(|_| self.peer_window != 0 && self.socket().send_queue() > 0)
        {
            let expected =
                next_read + self.socket().recv_queue() + usize::from(self.state() == State::CloseWait);
            // It takes three, and the first may count as a window update.
            (0..4).for_each(|_| self.imitate(segment, expected, self.unacknowledged(), line));
        }
    }

    /// smoltcp ignores the ACK on a segment that it has had before, and after a timeout all of its own are such.
    /// Two of them that time out together would never hear each other again.
    #[cold]
    fn feed_repeat(
        &mut self,
        segment: &Segment<'_>,
        expected: TcpSeqNumber,
        acknowledges: i32,
        line: &mut Line<'_, impl FrameQueue>,
    ) {
        let (tcp, socket) = (&segment.tcp, self.socket());
        let is_recent = distance(tcp.seq_number(), expected) as usize <= socket.recv_capacity();
        if tcp.ack()
            && is_recent
            && acknowledges as usize <= socket.send_queue()
            && self.state() == State::Established
        {
            let was_shut = self.peer_window == 0;
            self.note_window(tcp.window_len(), acknowledges);
            self.imitate(segment, expected, tcp.ack_number(), line);
            if was_shut {
                self.restart_timer(segment, line);
            }
        }
        self.ingress(segment.packet, line);
    }

    pub(super) fn unacknowledged(&self) -> TcpSeqNumber {
        TcpSeqNumber(self.first_sent.unwrap_or_default().0.wrapping_add(self.acknowledged() as i32))
    }

    #[cold]
    pub(super) fn feed_handshake(&mut self, segment: &Segment<'_>, line: &mut Line<'_, impl FrameQueue>) {
        let (before, sequence) = (self.state(), segment.tcp.seq_number());
        let wild = self.next_read.is_some_and(|next| distance(next, sequence).unsigned_abs() >= PLAUSIBLE);
        if wild || !self.has_next_hop() {
            return;
        }
        self.ingress(segment.packet, line);
        if self.state() != before {
            self.was_reset = segment.tcp.rst();
            (self.heard, self.peer_window) = (segment.macs(), segment.tcp.window_len());
            self.next_read = self.next_read.or(segment.tcp.syn().then(|| sequence + 1));
        }
    }

    /// smoltcp drops the payload of a segment whose ACK is out of date, so that is brought up to date.
    #[cold]
    fn feed_overtaken(
        &mut self,
        segment: &Segment<'_>,
        unacknowledged: TcpSeqNumber,
        line: &mut Line<'_, impl FrameQueue>,
    ) {
        // RFC 5961, section 5: an ACK from further back is a blind guess.
        let lag = distance(segment.tcp.ack_number(), unacknowledged).unsigned_abs();
        if u64::from(lag) > self.acknowledged().min(self.socket().send_capacity() as u64) {
            return;
        }
        let mut packet = segment.packet.to_vec();
        let mut tcp = TcpPacket::new_unchecked(&mut packet[segment.tcp_at..]);
        tcp.set_ack_number(unacknowledged);
        tcp.set_window_len(self.peer_window);
        self.ingress(&packet, line);
    }

    /// Shows smoltcp an empty ACK with these numbers, as if it came from where `segment` did.
    #[cold]
    fn imitate(
        &mut self,
        segment: &Segment<'_>,
        sequence: TcpSeqNumber,
        ack: TcpSeqNumber,
        line: &mut Line<'_, impl FrameQueue>,
    ) {
        let mut packet = segment.headers();
        let mut tcp = TcpPacket::new_unchecked(&mut packet[segment.tcp_at..]);
        tcp.clear_flags();
        tcp.set_ack(true);
        tcp.set_seq_number(sequence);
        tcp.set_ack_number(ack);
        self.ingress(&packet, line);
    }
}
