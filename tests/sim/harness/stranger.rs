//! One engine, an application that does anything, and a peer that sends anything.

use std::sync::Arc;

use tcp_fi::for_simulation::net::{Listener, Net, Stream};
use tcp_fi::for_simulation::wire::frame::{Dialect, Frame, Header};
use tcp_fi::for_simulation::wire::hello::{Features, Hello, Kind, RdmData};

use super::dice::Dice;
use super::frames;
use super::net::Host;
use super::parsers::encode;
use super::world::{Weather, World};

const MAX_STEPS: usize = 400;
/// More reads than an engine will answer without being read.
const FLOOD: usize = 3300;

struct Line {
    stream: Box<dyn Stream>,
    dialect: Dialect,
}

struct Stranger {
    host: Arc<Host>,
    listener: Box<dyn Listener>,
    port: u16,
    lines: Vec<Line>,
    has_flooded: bool,
}

impl Stranger {
    /// Gets a new connection through its handshake, so that few choices lead to frames.
    fn greet(&mut self, world: &mut World, stream: Box<dyn Stream>, kind: Kind) {
        let dice = &mut world.dice;
        let data = RdmData {
            version: dice.pick(&[RdmData::NEGOTIATED, RdmData::VERSION, 0]),
            firewalled: dice.one_in(8),
            port: self.port,
            incarnation: dice.pick(&[1, 2, 0]),
        };
        let kind = dice.pick(&[kind, kind, kind, Kind::Reject]);
        let hello: Hello = frames::hello(dice, kind, &data.encode());
        let dialect = Dialect {
            big_endian: dice.one_in(4),
            extended: hello.has(Features::FRAMES) && world.nodes[0].settings.extensions,
        };
        let mut bytes = hello.encode();
        let probe = if dialect.big_endian {
            u64::to_be_bytes
        } else {
            u64::to_le_bytes
        };
        bytes[24..32].copy_from_slice(&probe(1));
        if !dice.one_in(8) {
            world.network.force(&*stream, &bytes);
            while world.pump() || world.answer_request() {}
        }
        self.lines.push(Line { stream, dialect });
    }

    fn act(&mut self, world: &mut World) {
        let choice = world.dice.below(16);
        if choice == 0 {
            let place = world.dice.below(world.places.len() - 1);
            let stream = self
                .host
                .dial(None, world.places[place].addr, Default::default())
                .unwrap();
            self.greet(world, stream, Kind::Request);
        } else if choice == 1 {
            world.pump();
            if let Ok((stream, _)) = self.listener.accept() {
                self.greet(world, stream, Kind::Response);
            }
        } else if choice == 2 {
            let len = world.dice.pick(&[300, 300, 10_000]);
            world.expose(0, &vec![0; len]);
        } else if let Some(line) = world.dice.any((0..self.lines.len()).rev().take(2)) {
            self.speak(world, line, choice);
        }
    }

    fn speak(&mut self, world: &mut World, line: usize, choice: usize) {
        let (dice, Line { stream, dialect }) = (&mut world.dice, &mut self.lines[line]);
        let bytes = match choice {
            3 => return drop(self.lines.remove(line)),
            4 => return stream.finish(),
            5 => return drop(world.network.take(&**stream)),
            6 => {
                let len = dice.size(160);
                dice.bytes(len)
            }
            7 => vec![0; dice.size(1 << 16)],
            8 if dice.one_in(16) && !std::mem::replace(&mut self.has_flooded, true) => {
                let read = Header::from(Frame::Read(Default::default()));
                encode(&read, *dialect, 0).repeat(FLOOD)
            }
            _ => {
                let header = frames::header(dice, *dialect);
                let mut bytes = encode(&header, *dialect, 0);
                // It may stop in the middle of the payload.
                let cut = if dice.one_in(6) {
                    dice.size(header.payload)
                } else {
                    0
                };
                bytes.resize(
                    bytes.len() + (header.payload - cut).min(2 * world.max_len),
                    0,
                );
                bytes
            }
        };
        world.network.force(&**stream, &bytes);
        for _ in 0..dice.pick(&[2, 0, 20, 500]) {
            if !world.pump() {
                break;
            }
        }
    }
}

/// Whatever the peer has done, all ends once it has gone.
pub fn run(script: &[u8]) {
    let mut world = World::new(Dice::scripted(script), 1, true);
    world.set_weather(Weather::Hostile);
    world.open_places();
    let addr = world.places[world.places.len() - 1].addr;
    let mut stranger = Stranger {
        host: world.network.host(addr.ip()),
        listener: world.network.listen(addr),
        port: addr.port(),
        lines: Vec::new(),
        has_flooded: false,
    };
    for _ in 0..MAX_STEPS {
        match world.dice.one_in(2) {
            _ if world.dice.is_spent() => break,
            true => world.act(),
            false => stranger.act(&mut world),
        }
    }
    drop(stranger);
    world.finish_round();
    assert!(
        !world.nodes[0].host.peers().contains(&addr.ip()),
        "a connection has outlived its peer"
    );
    world.tear_down();
}
