//! A smoltcp socket with its buffers.
//!
//! The heap is on huge pages, which save several TLB misses for each message. That suits the receive buffer, since
//! smoltcp cycles through all of it. The send buffer restarts at its beginning whenever it is empty, so it gets small
//! pages of its own, most of which are never touched and so take no memory.

use std::{io, slice};

use memmap2::{Advice, MmapMut, MmapRaw};
use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer};

/// A socket in a set of its own. The socket must not be moved out of the set.
pub struct BufferedSocket {
    pub set: SocketSet<'static>,
    pub handle: SocketHandle,
    /// This field is declared after the set, so that it outlives the socket.
    pub send_buffer: MmapRaw,
}

impl BufferedSocket {
    /// The send buffer is twice as large as the window.
    #[expect(unsafe_code)]
    pub fn new(window_bytes: usize) -> io::Result<BufferedSocket> {
        let send_buffer = MmapRaw::from(MmapMut::map_anon(2 * window_bytes)?);
        // Only a kernel without huge pages refuses this.
        let _ = send_buffer.advise(Advice::NoHugePage);
        // SAFETY: the pages are zeroed and nothing else refers to them. The socket stays in the set, which is
        // dropped before them.
        let send = unsafe { slice::from_raw_parts_mut(send_buffer.as_mut_ptr(), send_buffer.len()) };
        // Filling it with something other than zeros faults its pages in now, and not under traffic.
        let receive = vec![u8::MAX; window_bytes];
        let mut set = SocketSet::new(Vec::with_capacity(1));
        let handle = set.add(Socket::new(SocketBuffer::new(receive), SocketBuffer::new(send)));
        Ok(BufferedSocket { set, handle, send_buffer })
    }
}
