//! Collective groups over channels that deliver in any order between pairs, and lose members.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use tcp_fi::for_simulation::mem::{Operands, Sink, Source};
use tcp_fi::for_simulation::proto::{
    Call, Collective, Finished, Group, Members, Place, Task, plan,
};
use tcp_fi::for_simulation::queue::Part;
use tcp_fi::for_simulation::sys::*;
use tcp_fi::for_simulation::{Errno, Result};

use crate::harness::dice::Dice;
use crate::harness::scenario::Tally;

const JOIN_TAG: u64 = 2;
/// A longer message is a rendezvous: its send ends only once it has been received.
const EAGER: usize = 64;
/// Elements of two bytes in a share that is long in a group of any size.
const LONG: usize = (16 << 10) + 1;

struct Message {
    from: usize,
    tag: u64,
    data: u64,
    bytes: Vec<u8>,
    /// That of a send that has yet to end.
    part: Option<Part>,
}

struct Receive {
    from: Option<u32>,
    pattern: (u64, u64),
    sink: Sink,
    part: Part,
}

/// What a group has of the world, and what it has told its application.
#[derive(Default)]
struct Port {
    rank: usize,
    /// The messages that are on their way to each member.
    sent: Vec<VecDeque<Message>>,
    unexpected: Vec<Message>,
    posted: Vec<Receive>,
    /// Each with the part that keeps its buffers in use until the group hears of it.
    finished: VecDeque<(Finished, Option<Part>)>,
    joined: Option<Result<()>>,
    results: Vec<Result<()>>,
    /// The bytes and the messages of its sends.
    traffic: (usize, usize),
}

impl Port {
    fn push(&mut self, to: usize, (tag, data): (u64, u64), bytes: Vec<u8>, part: Option<Part>) {
        let from = self.rank;
        self.sent[to].push_back(Message {
            from,
            tag,
            data,
            bytes,
            part,
        });
    }
}

impl Members for Port {
    fn send(&mut self, to: u32, (tag, source): (u64, Result<Source>), part: Part, confirmed: bool) {
        let (mut bytes, mut part) = (Vec::new(), Some(part));
        source.unwrap().append_to(&mut bytes);
        self.traffic = (self.traffic.0 + bytes.len(), self.traffic.1 + 1);
        if bytes.len() <= EAGER && !confirmed {
            self.finished
                .push_back((Finished::Sent(Ok(())), part.take()));
        }
        self.push(to as usize, (tag, 0), bytes, part);
    }

    fn receive(&mut self, from: Option<u32>, pattern: (u64, u64), sink: Result<Sink>, part: Part) {
        let sink = sink.unwrap();
        self.posted.push(Receive {
            from,
            pattern,
            sink,
            part,
        });
    }

    fn notify_all(&mut self, tag: u64, error: Errno) {
        let own = self.rank;
        for to in (0..self.sent.len()).filter(|&to| to != own) {
            self.push(to, (tag, error.0 as u64), Vec::new(), None);
        }
    }

    fn cancel_receives(&mut self) -> usize {
        self.posted.drain(..).count()
    }

    fn complete_join(&mut self, result: Result<()>) {
        assert_eq!(self.joined.replace(result), None);
    }

    fn complete(&mut self, context: usize, result: Result<()>) {
        assert_eq!(context, self.results.len());
        self.results.push(result);
    }

    fn recycle(&mut self, _: Vec<u8>) {}
}

/// What all members call. The elements are 16-bit integers, and reductions are sums.
#[derive(Clone, Copy, Debug)]
struct Operation {
    collective: Collective,
    count: usize,
    root: usize,
}

fn value(rank: usize, at: usize) -> u16 {
    ((rank + 1) * 40503 + at * (2 * rank + 3)) as u16
}

impl Operation {
    fn wanted(self, (rank, size): (usize, usize), at: usize) -> u16 {
        let Self { count, root, .. } = self;
        let sum = |at| (0..size).fold(0, |sum: u16, rank| sum.wrapping_add(value(rank, at)));
        match self.collective {
            Collective::Broadcast => value(root, at),
            Collective::AllToAll => value(at / count, rank * count + at % count),
            Collective::AllGather | Collective::Gather => value(at / count, at % count),
            Collective::ReduceScatter => sum(rank * count + at),
            Collective::Scatter => value(root, rank * count + at),
            Collective::Barrier | Collective::AllReduce | Collective::Reduce => sum(at),
        }
    }
}

struct Member {
    group: Group,
    port: Port,
    outputs: Vec<&'static [AtomicU8]>,
    is_dead: bool,
}

struct World {
    members: Vec<Member>,
    operations: Vec<Operation>,
    /// The memory that all buffers are cut from.
    free: &'static [AtomicU8],
}

thread_local! {
    static MEMORY: &'static [AtomicU8] = Vec::from_iter((0..16 << 20).map(|_| AtomicU8::new(0))).leak();
}

impl World {
    fn new(size: usize, operations: Vec<Operation>, dice: &mut Dice) -> Self {
        let member = |rank| {
            let place = Place {
                size,
                rank,
                root: 0,
            };
            let mut group = Group::new(place, JOIN_TAG, dice.word()).unwrap();
            let sent = (0..size).map(|_| VecDeque::new()).collect();
            let mut port = Port {
                rank,
                sent,
                ..Port::default()
            };
            group.advance(&mut port);
            Member {
                group,
                port,
                outputs: Vec::new(),
                is_dead: false,
            }
        };
        let (members, free) = ((0..size).map(member).collect(), MEMORY.with(|all| *all));
        Self {
            members,
            operations,
            free,
        }
    }

    fn buffer(&mut self, len: usize, fill: impl Fn(usize) -> u16) -> &'static [AtomicU8] {
        let buffer;
        (buffer, self.free) = self.free.split_at(len);
        for (at, cell) in buffer.iter().enumerate() {
            cell.store(fill(at / 2).to_le_bytes()[at % 2], Relaxed);
        }
        buffer
    }

    /// A member goes on for as long as it has seen no error, and keeps two operations posted.
    fn post(&mut self, rank: usize) -> bool {
        let (size, Member { port, outputs, .. }) = (self.members.len(), &self.members[rank]);
        let (index, is_well) = (outputs.len(), port.results.iter().all(Result::is_ok));
        let may_post = is_well && port.joined == Some(Ok(())) && index < port.results.len() + 2;
        let Some(&Operation {
            collective,
            count,
            root,
        }) = self.operations.get(index).filter(|_| may_post)
        else {
            return false;
        };
        let call = Call {
            collective,
            atomic: collective.atomic(FI_UINT16, FI_SUM).unwrap(),
            count,
            place: Place { size, rank, root },
            is_injected: false,
        };
        let (input, output) = call.lengths().unwrap();
        let (input, output) = (
            self.buffer(input, |at| value(rank, at)),
            self.buffer(output, |_| 0),
        );
        let operands = Operands::of_cells(input, output);
        let (plan, member) = (plan(&call, &operands).unwrap(), &mut self.members[rank]);
        let scratch = Vec::with_capacity(plan.scratch);
        member.outputs.push(output);
        let task = Task::new(plan, operands, scratch, index);
        member.group.post(task, &mut member.port).unwrap();
        true
    }

    fn hear(&mut self, rank: usize) -> bool {
        let member = &mut self.members[rank];
        let Some((finished, part)) = member.port.finished.pop_front() else {
            return false;
        };
        drop(part);
        let done = member.port.results.len();
        member.group.on_finished(finished, &mut member.port);
        for index in done..self.members[rank].port.results.len() {
            self.check(rank, index);
        }
        true
    }

    fn check(&self, rank: usize, index: usize) {
        let (member, operation) = (&self.members[rank], self.operations[index]);
        if member.port.results[index].is_ok() {
            assert!(self.members.iter().all(|other| other.outputs.len() > index));
            for (at, pair) in member.outputs[index].chunks(2).enumerate() {
                let got = u16::from_le_bytes([0, 1].map(|byte| pair[byte].load(Relaxed)));
                assert_eq!(
                    got,
                    operation.wanted((rank, self.members.len()), at),
                    "{operation:?}"
                );
            }
        }
    }

    fn end_send(&mut self, message: &mut Message, result: Result<()>) {
        if let part @ Some(_) = message.part.take() {
            let port = &mut self.members[message.from].port;
            port.finished.push_back((Finished::Sent(result), part));
        }
    }

    fn carry(&mut self, from: usize, to: usize) -> bool {
        let Some(mut message) = self.members[from].port.sent[to].pop_front() else {
            return false;
        };
        if self.members[to].is_dead {
            self.end_send(&mut message, Err(Errno::CONNRESET));
            return true;
        } else if message.bytes.len() <= EAGER {
            self.end_send(&mut message, Ok(()));
        }
        self.members[to].port.unexpected.push(message);
        true
    }

    /// Ends the oldest receive that has a message, or that a dead member has nothing more for.
    fn take(&mut self, rank: usize) -> bool {
        let port = &self.members[rank].port;
        let found = port.posted.iter().enumerate().find_map(|(index, receive)| {
            let (from, (tag, ignore)) = (receive.from.map(|from| from as usize), receive.pattern);
            let fits = |it: &Message| {
                from.is_none_or(|from| from == it.from) && (it.tag ^ tag) & !ignore == 0
            };
            let message = port.unexpected.iter().position(fits);
            let sender = from.map(|from| &self.members[from]);
            let is_lost = sender.is_some_and(|it| it.is_dead && it.port.sent[rank].is_empty());
            (message.is_some() || is_lost).then_some((index, message))
        });
        let (Some((index, message)), port) = (found, &mut self.members[rank].port) else {
            return false;
        };
        let (mut receive, mut message) = (
            port.posted.remove(index),
            message.map(|at| port.unexpected.remove(at)),
        );
        let result = match &message {
            Some(message) if message.bytes.len() > receive.sink.len() => Err(Errno::TRUNC),
            Some(message) => Ok((receive.sink.overwrite(&message.bytes), message.data)),
            None => Err(Errno::CONNRESET),
        };
        let finished = match receive.from {
            Some(_) => Finished::Received(result.map(|(len, _)| len)),
            None => Finished::Overheard(result.map(|(_, data)| data)),
        };
        port.finished.push_back((finished, Some(receive.part)));
        message
            .iter_mut()
            .for_each(|message| self.end_send(message, Ok(())));
        true
    }

    /// Some of what it has sent is lost with it.
    fn kill(&mut self, rank: usize, dice: &mut Dice) {
        let member = &mut self.members[rank];
        member.is_dead = true;
        (member.port.sent.iter_mut()).for_each(|sent| sent.truncate(dice.below(sent.len() + 1)));
        for mut message in std::mem::take(&mut member.port.unexpected) {
            self.end_send(&mut message, Err(Errno::CONNRESET));
        }
    }

    /// Does one thing that can happen, if anything can.
    fn step(&mut self, dice: &mut Dice) -> bool {
        let size = self.members.len();
        let (choices, first) = (size * (size + 3), dice.word() as u32 as usize);
        (first..first + choices).any(|choice| match (choice % size, choice / size % (size + 3)) {
            (from, to) if to < size => self.carry(from, to),
            (rank, _) if self.members[rank].is_dead => false,
            (rank, action) => [Self::post, Self::hear, Self::take][action - size](self, rank),
        })
    }
}

/// Every member that lives comes to an end: with the right results, or after a death with an error.
pub fn run(seed: u64) -> Tally {
    let mut dice = Dice::Seeded(seed);
    let is_long = dice.one_in(12);
    let size = 1 + dice.below(if is_long { 5 } else { 21 });
    let operation = |index| Operation {
        collective: Collective::new(dice.below(9) as u32).unwrap(),
        count: if is_long && index == 1 {
            LONG * 2
        } else {
            dice.size(70)
        },
        root: dice.below(size),
    };
    let mut world = World::new(size, (0..4).map(operation).collect(), &mut dice);
    let death = dice
        .one_in(2)
        .then(|| dice.below(size * (12 + 30 * size.ilog2() as usize)));
    let mut steps = 0;
    while world.step(&mut dice) {
        if death == Some(steps) {
            world.kill(dice.below(size), &mut dice);
        }
        steps += 1;
    }
    let has_died = world.members.iter().any(|member| member.is_dead);
    let mut outcomes = Vec::new();
    for Member { port, outputs, .. } in world.members.iter().filter(|member| !member.is_dead) {
        assert_eq!(
            port.results.len(),
            outputs.len(),
            "rank {} waits",
            port.rank
        );
        let is_well =
            port.joined.expect("a join ends").is_ok() && port.results.iter().all(Result::is_ok);
        assert!(if is_well {
            outputs.len() == 4
        } else {
            has_died
        });
        assert!(has_died || port.unexpected.is_empty());
        outcomes.push((port.joined == Some(Ok(())), is_well));
    }
    let cases = [
        (
            "a join has failed for some only",
            outcomes.iter().any(|it| it.0) && outcomes.iter().any(|it| !it.0),
        ),
        ("an operation has failed", outcomes.contains(&(true, false))),
        ("long data has arrived", is_long && !has_died && size > 2),
    ];
    cases
        .map(|(case, holds)| (case.into(), holds.into()))
        .into()
}

/// The most bytes and the most messages that any member sends in one operation.
fn traffic(size: usize, collective: Collective, count: usize) -> (usize, usize) {
    let [with, without] = [1, 0].map(|times| {
        let (mut dice, root) = (Dice::Seeded(1), size / 2);
        let operations = vec![
            Operation {
                collective,
                count,
                root
            };
            times
        ];
        let mut world = World::new(size, operations, &mut dice);
        while world.step(&mut dice) {}
        Vec::from_iter(world.members.iter().map(|member| member.port.traffic))
    });
    let own = with
        .iter()
        .zip(without)
        .map(|(with, without)| (with.0 - without.0, with.1 - without.1));
    own.fold((0, 0), |most, own| (most.0.max(own.0), most.1.max(own.1)))
}

#[test]
fn short_data_takes_a_logarithmic_number_of_messages() {
    for (size, coll) in [13, 32, 45]
        .into_iter()
        .flat_map(|size| (0..9).map(move |coll| (size, coll)))
    {
        let (_, messages) = traffic(size, Collective::new(coll).unwrap(), 1);
        assert!(
            messages <= size.ilog2() as usize + 1,
            "{messages} in {coll} of {size}"
        );
    }
}

#[test]
fn long_data_takes_the_fewest_bytes() {
    const SIZE: usize = 7;
    for (collective, count, shares) in [
        (Collective::AllReduce, SIZE * LONG, 2 * (SIZE - 1)),
        (Collective::Broadcast, SIZE * LONG, 2 * (SIZE - 1)),
        (Collective::Reduce, SIZE * LONG, SIZE),
        (Collective::AllToAll, LONG, SIZE - 1),
        (Collective::AllGather, LONG, SIZE - 1),
        (Collective::ReduceScatter, LONG, SIZE - 1),
        (Collective::Scatter, LONG, SIZE - 1),
        (Collective::Gather, LONG, 1),
    ] {
        assert_eq!(
            traffic(SIZE, collective, count).0,
            shares * 2 * LONG,
            "{collective:?}"
        );
    }
}
