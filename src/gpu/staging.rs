//! Uploading images from ordinary memory. The device reads only pinned memory, so they are copied
//! there in pieces, and the first pieces are transferred while the later ones are copied. The last
//! image's transfer is left to the caller, who can have work on the others run beside it.

use super::copiers::{Origin, PIECE_BYTES};
use super::{DevicePtr, Gpu, GpuError, Mirror, Stream};

/// The number of pieces that is worth a call to the driver.
const BATCH_PIECES: usize = 10;
const ALIGNMENT: usize = 256;

/// Device memory for `N` images of fixed sizes.
pub(crate) struct Staging<const N: usize> {
    gpu: Gpu,
    mirror: Mirror<u8>,
    sizes: [usize; N],
    starts: [usize; N],
    /// Where each piece begins, and the last one ends.
    bounds: Vec<usize>,
}

impl<const N: usize> Staging<N> {
    pub fn new(gpu: &Gpu, sizes: [usize; N]) -> Result<Self, GpuError> {
        let mut len = 0;
        let mut bounds = Vec::new();
        let starts = sizes.map(|bytes| {
            bounds.extend((len..len + bytes).step_by(PIECE_BYTES));
            let end = len + bytes.next_multiple_of(ALIGNMENT);
            std::mem::replace(&mut len, end)
        });
        bounds.push(len);
        Ok(Self { gpu: gpu.clone(), mirror: Mirror::write_only(gpu, len)?, sizes, starts, bounds })
    }

    /// The address of each image on the device.
    pub fn ptrs(&self) -> [DevicePtr; N] {
        self.starts.map(|start| self.mirror.ptr().offset(start))
    }

    /// Queues uploading `images`, but for the last. The stream must be waited for before the next call.
    pub fn upload(&mut self, stream: &Stream, images: [&[u8]; N]) -> Result<(), GpuError> {
        assert_eq!(images.map(<[u8]>::len), self.sizes, "an image changed its size");
        let (mut free, transfer) = self.mirror.split();
        let mut sent = 0;
        let pieces = images.into_iter().flat_map(|image| {
            let own;
            (own, free) =
                std::mem::take(&mut free).split_at_mut(image.len().next_multiple_of(ALIGNMENT));
            own[..image.len()].chunks_mut(PIECE_BYTES).zip(image.chunks(PIECE_BYTES))
        });
        self.gpu.copiers().copy(pieces, Origin::Host, BATCH_PIECES, |ready| {
            let first = std::mem::replace(&mut sent, ready);
            let [from, to] = [first, ready].map(|at| self.bounds[at].min(self.starts[N - 1]));
            transfer.queue(stream, from..to)
        })
    }

    /// Queues the last image's transfer, which must come after [`Self::upload`].
    pub fn upload_last(&mut self, stream: &Stream) -> Result<(), GpuError> {
        let start = self.starts[N - 1];
        self.mirror.split().1.queue(stream, start..start + self.sizes[N - 1])
    }
}
