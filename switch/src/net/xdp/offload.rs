//! Asks the device for a frame's TCP checksum, by the `xsk_tx_metadata` of linux/if_xdp.h that stands before it.
//!
//! The `xdp` crate's own way also sets XDP_UMEM_TX_SW_CSUM, a flag for tests, with which a copied frame's checksum
//! never reaches the device. So buffers are registered for timestamps, which reserves the same room, and the request
//! is written here.

use xdp::Packet;
use xdp::packet::CsumOffload;

use super::frame;

pub const REQUEST_BYTES: usize = 16;
const XDP_TXMD_FLAGS_CHECKSUM: u64 = 1 << 1;
const FITS: &str = "the buffer has room for a request";

/// Has the empty `packet` start behind the place for a request, and its descriptor say that there is one.
#[inline(never)]
pub fn make_room(packet: &mut Packet) {
    packet.set_tx_metadata(CsumOffload::None, true).expect(FITS);
    packet.adjust_tail(REQUEST_BYTES as i32).expect(FITS);
    packet.adjust_head(REQUEST_BYTES as i32).expect(FITS);
}

/// A frame that is not TCP gets an empty request. A zero-copy driver reads one whatever the descriptor says, and
/// would follow that of the buffer's last frame.
#[inline(never)]
pub fn request_checksum(packet: &mut Packet) {
    let mut request = [0; REQUEST_BYTES];
    if let Some((start, offset)) = frame::leave_checksum_unfinished(packet) {
        request[..8].copy_from_slice(&XDP_TXMD_FLAGS_CHECKSUM.to_ne_bytes());
        request[8..12].copy_from_slice([start, offset].map(u16::to_ne_bytes).as_flattened());
    }
    packet.adjust_head(-(REQUEST_BYTES as i32)).expect(FITS);
    packet[..REQUEST_BYTES].copy_from_slice(&request);
    packet.adjust_head(REQUEST_BYTES as i32).expect(FITS);
}
