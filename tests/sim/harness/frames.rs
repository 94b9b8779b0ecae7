//! Arbitrary frames and handshake messages that are well-formed.

use tcp_fi::for_simulation::Errno;
use tcp_fi::for_simulation::mem::atomic::Atomic;
use tcp_fi::for_simulation::sys::{FI_SUM, FI_UINT8};
use tcp_fi::for_simulation::wire::frame::{Dialect, Flags, Frame, Header, Segment, Segments};
use tcp_fi::for_simulation::wire::hello::{Extension, Features, Hello, Kind};

use super::dice::Dice;

/// Mostly small, so that it names something that exists.
fn number(dice: &mut Dice) -> u64 {
    match dice.one_in(8) {
        true => dice.word(),
        false => dice.size(255) as u64,
    }
}

fn segments(dice: &mut Dice, unit: usize, limit: usize) -> Segments {
    let count = dice.below(5);
    let segment = |_| Segment {
        addr: number(dice),
        len: (dice.size(limit / unit) * unit) as u64,
        key: number(dice),
    };
    (0..count).map(segment).collect()
}

fn frame(dice: &mut Dice, dialect: Dialect) -> Frame {
    let id = number(dice) & if dialect.extended { !0 } else { 0xff };
    let tag = (!dice.one_in(3)).then(|| number(dice));
    match dice.below(if dialect.extended { 14 } else { 8 }) {
        0 => Frame::Message { tag },
        1 => Frame::Ack,
        2 => Frame::Read(segments(dice, 1, 8192)),
        3 => Frame::Response,
        4 => Frame::Write(segments(dice, 1, 8192)),
        5 => Frame::Rts {
            id,
            tag: tag.or((!dialect.extended).then_some(0)),
            len: (number(dice) >> 1) as usize,
        },
        6 => Frame::Cts { id },
        7 => Frame::Data { id },
        8 => {
            let atomic = Atomic::new(dice.below(20) as u32, dice.below(20) as u32);
            let atomic = atomic.or(Atomic::new(FI_UINT8, FI_SUM)).unwrap();
            Frame::Atomic(atomic, segments(dice, atomic.size(), 1024))
        }
        9 => Frame::Credit {
            bytes: number(dice),
            slots: id,
        },
        10 => Frame::Park { id },
        11 => Frame::Nak(Errno(1 + dice.size(4094) as i32)),
        12 => Frame::Ask,
        _ => Frame::Notice(Errno(1 + dice.size(4094) as i32)),
    }
}

pub fn header(dice: &mut Dice, dialect: Dialect) -> Header {
    let mut header = Header::from(frame(dice, dialect));
    let total = |all: &Segments| {
        all.iter()
            .map(|segment| segment.len as usize)
            .sum::<usize>()
    };
    header.payload = match &header.frame {
        Frame::Message { .. } | Frame::Response | Frame::Data { .. } => dice.size(1 << 16),
        Frame::Write(all) => total(all),
        Frame::Atomic(atomic, all) => {
            total(all) * (usize::from(atomic.has_operand()) + usize::from(atomic.has_compare()))
        }
        _ => 0,
    };
    header.flags =
        Flags::from_bits_truncate(dice.below(256) as u8) - Flags::UNTAGGED - Flags::ORIGIN;
    if dialect.extended {
        header.context = dice.pick(&[0, 0, 0, 1, 255]);
        if let Frame::Write(_) | Frame::Atomic(..) | Frame::Notice(_) = header.frame {
            header.origin = dice.pick(&[None, None, Some(0), Some(1), Some(255)]);
        }
    } else {
        header.flags &= Flags::CQ_DATA | Flags::ACK | Flags::COMMIT;
    }
    match header.frame {
        Frame::Message { .. } | Frame::Write(_) | Frame::Rts { .. } | Frame::Atomic(..) => {
            header.data = header.cq_data().map_or(0, |_| number(dice));
        }
        // C sets the flag on DATA, where it adds no word.
        Frame::Data { .. } => {}
        _ => header.flags.remove(Flags::CQ_DATA),
    }
    header
}

pub fn hello(dice: &mut Dice, kind: Kind, payload: &[u8]) -> Hello {
    let extension = match dice.pick(&[Features::FRAMES, Features::empty(), Features::all()]) {
        features if features.is_empty() => Extension::default(),
        features => Extension {
            features,
            bytes: !number(dice) as u32 >> dice.below(32),
            slots: !number(dice) as u32 >> dice.below(32),
        },
    };
    Hello::new(kind, extension, payload)
}
