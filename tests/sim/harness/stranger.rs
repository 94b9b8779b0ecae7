//! One engine, an application that does anything, and a peer that sends anything.

use std::net::SocketAddr;
use std::sync::Arc;

use tcp_fi::for_simulation::net::{Listener, Net, Stream};
use tcp_fi::for_simulation::proto::{SessionKey, Side};
use tcp_fi::for_simulation::wire::frame::{Dialect, Frame, Header};
use tcp_fi::for_simulation::wire::hello::{Features, Hello, Kind, RdmData};
use tcp_fi::for_simulation::wire::session::{Introduction, Previous, Resumption};

use super::dice::Dice;
use super::frames;
use super::net::Host;
use super::parsers::encode;
use super::world::{Tally, Weather, World, address};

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
    addr: SocketAddr,
    /// Of its last session, which it may resume from any offset.
    key: SessionKey,
    serial: u64,
    /// The bytes that it has taken since that began.
    received: u64,
    lines: Vec<Line>,
    has_flooded: bool,
}

impl Stranger {
    /// What to say in a request, or in the response to `request`. It may open or resume a session.
    fn session_data(
        &mut self,
        dice: &mut Dice,
        (kind, data): (Kind, RdmData),
        request: Option<Hello>,
    ) -> (Kind, Vec<u8>) {
        self.serial += dice.pick(&[1, 1, 1, 0]);
        let anywhere = dice.size(5000) as u64;
        let received = dice.pick(&[self.received, self.received, 0, anywhere, u64::MAX]);
        let asked = request.as_ref().filter(|hello| hello.kind == Kind::Resume);
        let asked = asked.and_then(|hello| Resumption::decode(&hello.payload).ok());
        let mut bytes = Vec::new();
        let resumes = asked.is_some() || (kind == Kind::Request && dice.one_in(2));
        if resumes {
            let answers = asked.map_or(0, |asked| asked.serial);
            bytes = self.key.sign(self.serial, received, answers).encode();
        } else if let Some(theirs) = request.and_then(|hello| hello.introduction()) {
            (self.key, self.received) = (SessionKey::new(theirs.secret, Side::Acceptor), 0);
        } else if !dice.one_in(4) {
            let secret = [self.serial as u8; 16];
            (self.key, self.received) = (SessionKey::new(secret, Side::Opener), 0);
        }
        bytes.extend(data.encode());
        let own = Introduction {
            id: [dice.pick(&[0, 255]); 16],
            name: dice.pick(&[self.addr, self.addr, address(1, 0), address(9, 0)]),
            ticket: [dice.below(2) as u8; 16],
            secret: self.key.secret(),
            serial: self.serial,
            previous: Previous {
                tag: self.key.tag(),
                received,
            },
        };
        if !dice.one_in(4) {
            own.encode(&mut bytes);
        }
        match kind {
            Kind::Request if resumes => (Kind::Resume, bytes),
            _ => (kind, bytes),
        }
    }

    /// Gets a new connection through its handshake, so that few choices lead to frames.
    fn greet(&mut self, world: &mut World, stream: Box<dyn Stream>, kind: Kind) {
        let dice = &mut world.dice;
        let data = RdmData {
            version: dice.pick(&[RdmData::NEGOTIATED, RdmData::VERSION, 0]),
            firewalled: dice.one_in(8),
            port: self.addr.port(),
            incarnation: dice.pick(&[1, 2, 0]),
        };
        let request = Hello::decode(&world.network.take(&*stream)).ok();
        let (kind, data) = self.session_data(dice, (kind, data), request);
        let kind = dice.pick(&[kind, kind, kind, kind, kind, Kind::Reject]);
        let hello: Hello = frames::hello(dice, kind, &data);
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
            (0..4).for_each(|_| _ = world.pump());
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
            3 => {
                if dice.one_in(2) {
                    stream.reset();
                }
                return drop(self.lines.remove(line));
            }
            4 => return stream.finish(),
            5 => return self.received += world.network.take(&**stream).len() as u64,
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
    simulate(script);
}

/// The same, with what has happened.
pub fn simulate(script: &[u8]) -> Tally {
    let mut world = World::new(Dice::scripted(script), 1, true);
    world.set_weather(Weather::Hostile);
    world.open_places();
    let addr = world.places[world.places.len() - 1].addr;
    let mut stranger = Stranger {
        host: world.network.host(addr.ip()),
        listener: world.network.listen(addr),
        addr,
        key: SessionKey::new([0; 16], Side::Opener),
        serial: 0,
        received: 0,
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
    std::mem::take(&mut world.tally)
}
