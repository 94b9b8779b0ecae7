//! One member's view of a group: it joins, runs its operations in order, and breaks on a failure.
//!
//! A member that sees a failure tells all others, since they may be waiting for it and not for the one
//! that has gone. Until the join has given the group its own tag, it cannot: there it goes on to the
//! end, and its messages carry the error. `docs/wire.md` has the messages.

use std::collections::VecDeque;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::call::Place;
use super::exchange::recursive_doubling;
use super::plan::{Plan, Step};
use super::schedule::Schedule;
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::mem::atomic::Atomic;
use crate::mem::{Buffer, Operands, Sink, Source, Span, Workspace};
use crate::queue::Part;
use crate::sys::{FI_MAX, FI_UINT64};

/// Set in the tag of a join's second pass, and in that of a notice that the group has broken.
const SECOND: u64 = 1;
/// What a join agrees on: the highest of each member's random tag, and of the errors.
const AGREED_TAG: Span = Span::new(Buffer::Scratch, 0..8);
const AGREED_ERROR: Span = Span::new(Buffer::Scratch, 8..16);

/// The tag for joins of these members, which a `key` of the application's may stand for.
pub fn join_tag(members: impl ExactSizeIterator<Item = Addr>, key: &[u8]) -> u64 {
    let mut hash = Sha256::new_with_prefix((members.len() as u64).to_be_bytes());
    hash.update(key);
    for member in members.filter(|_| key.is_empty()) {
        hash.update(member.octets());
        hash.update(member.port().to_be_bytes());
    }
    let word = (hash.finalize().iter().take(8)).fold(0, |word, &byte| word << 8 | u64::from(byte));
    word & !SECOND
}

/// How a group reaches the other members and the application. Each message that is posted, even in
/// vain, comes back through [`Group::on_finished`].
pub trait Members {
    /// If it must be `confirmed`, it fails where the member takes part in no collectives.
    fn send(&mut self, to: u32, message: (u64, Result<Source>), part: Part, confirmed: bool);
    /// Without a rank, it takes any member's message. `ignore` has the bits of the tag that may differ.
    fn receive(
        &mut self,
        from: Option<u32>,
        tag_and_ignore: (u64, u64),
        sink: Result<Sink>,
        part: Part,
    );
    /// Sends `error` to every member that may still be there. What comes back is ignored.
    fn notify_all(&mut self, tag: u64, error: Errno);
    /// Takes back the receives that have no message yet, and returns how many.
    fn cancel_receives(&mut self) -> usize;
    fn complete_join(&mut self, result: Result<()>);
    fn complete(&mut self, context: usize, result: Result<()>);
    fn recycle(&mut self, scratch: Vec<u8>);
}

/// The end of a message of a group.
#[derive(Clone, Copy, Debug)]
pub enum Finished {
    Sent(Result<()>),
    /// With its length.
    Received(Result<usize>),
    /// The receive from any member has taken a message, which as a notice names this error.
    Overheard(Result<u64>),
}

/// An operation, from its post to its completion.
pub struct Task {
    steps: Vec<Step>,
    next: usize,
    /// Each message that uses it has a reference, so the last one frees the application's buffers.
    workspace: Arc<Workspace>,
    context: usize,
}

impl Task {
    /// `scratch` has the capacity that the plan needs.
    pub fn new(plan: Plan, operands: Operands, scratch: Vec<u8>, context: usize) -> Self {
        let workspace = Arc::new(Workspace::new(operands, scratch));
        (plan.steps[..plan.immediate].iter()).for_each(|&step| compute(step, &workspace));
        Self {
            steps: plan.steps,
            next: plan.immediate,
            workspace,
            context,
        }
    }
}

fn compute(step: Step, workspace: &Workspace) {
    match step {
        Step::Copy { from, to } => workspace.copy(from, to),
        Step::Zero(span) => workspace.zero(span),
        Step::Combine {
            atomic,
            left,
            right,
            to,
        } => workspace.combine(atomic, (left, right), to),
        Step::Send(..) | Step::Receive(..) | Step::Wait => {}
    }
}

/// An error number that another member has sent.
fn errno(word: u64) -> Errno {
    let number = i16::try_from(word).ok().filter(|&number| number > 0);
    number.map_or(Errno::OTHER, |number| Errno(number.into()))
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The first pass of the join, in which the members agree on a tag.
    Agreeing,
    /// The second. A member that passes it knows that all have the tag, and can be told of failures.
    Confirming {
        agreed: Option<u64>,
    },
    Open,
    /// It discards what members still send, so that their sends end.
    Broken(Errno),
}

pub struct Group {
    state: State,
    tag: u64,
    /// The first one runs.
    tasks: VecDeque<Task>,
    /// Its messages that have not finished, the bytes that they have yet to bring, and their first error.
    pending: usize,
    due: usize,
    error: Option<Errno>,
    /// The application has let go of it.
    is_closed: bool,
}

impl Group {
    /// Starts with [`Self::advance`]. `tag` is from [`join_tag`].
    pub fn new(place: Place, tag: u64, random: u64) -> Result<Self> {
        let mut schedule =
            Schedule::new(place, Atomic::new(FI_UINT64, FI_MAX).ok_or(Errno::OTHER)?);
        let agreed = schedule.scratch(AGREED_TAG.len() + AGREED_ERROR.len());
        recursive_doubling(&mut schedule, agreed, agreed);
        let plan = schedule.finish()?;
        // A receive that fails leaves its buffer as it was, and zeros change no maximum.
        let scratch = vec![0; plan.scratch];
        let task = Task::new(plan, Operands::none(), scratch, 0);
        task.workspace.store(AGREED_TAG, random & !SECOND);
        Ok(Self {
            state: State::Agreeing,
            tag,
            tasks: [task].into(),
            pending: 0,
            due: 0,
            error: None,
            is_closed: false,
        })
    }

    fn is_joining(&self) -> bool {
        matches!(self.state, State::Agreeing | State::Confirming { .. })
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Whether it has been closed, and sends nothing any more. It can still discard what members send
    /// once the group has broken, without which their long sends would not end.
    pub fn is_retired(&self) -> bool {
        self.is_closed && self.tasks.is_empty()
    }

    /// The operations that have not completed.
    pub fn backlog(&self) -> usize {
        self.tasks.len()
    }

    pub fn post(&mut self, task: Task, members: &mut impl Members) -> Result<()> {
        if self.is_joining() {
            return Err(Errno::OPBADSTATE);
        }
        self.tasks.try_reserve(1)?;
        self.tasks.push_back(task);
        self.advance(members);
        Ok(())
    }

    /// Operations that have not completed fail, here and at the other members. A join runs on.
    pub fn close(&mut self, members: &mut impl Members) {
        self.is_closed = true;
        if self.state == State::Open && !self.tasks.is_empty() {
            self.fail(Errno::CANCELED, members);
            self.advance(members);
        }
    }

    pub fn on_finished(&mut self, finished: Finished, members: &mut impl Members) {
        match (self.state, finished) {
            (State::Broken(_), Finished::Overheard(result)) => {
                // If the receive could not be posted, another try would never end.
                if result != Err(Errno::NOMEM) {
                    self.listen(SECOND, members);
                }
            }
            (State::Broken(_), _) => {}
            (_, Finished::Overheard(Ok(error))) => self.break_up(errno(error), members),
            (_, Finished::Overheard(Err(error))) => self.fail(error, members),
            (_, Finished::Sent(result)) => self.count(result.map(|()| 0), members),
            (_, Finished::Received(result)) => self.count(result, members),
        }
        self.advance(members);
    }

    fn count(&mut self, outcome: Result<usize>, members: &mut impl Members) {
        self.pending -= 1;
        self.due = self.due.saturating_sub(outcome.unwrap_or(0));
        // A message of the wrong length means that the members' calls differ.
        let error = match outcome {
            Ok(_) if self.pending > 0 || self.due == 0 || self.error.is_some() => return,
            Ok(_) | Err(Errno::TRUNC) => Errno::INVAL,
            Err(error) => error,
        };
        if self.is_joining() {
            self.error.get_or_insert(error);
            self.pending -= members.cancel_receives();
        } else {
            self.fail(error, members);
        }
    }

    /// Waits for a notice, or with an `ignore` of [`SECOND`] for any message of the group.
    fn listen(&self, ignore: u64, members: &mut impl Members) {
        let pattern = (self.tag | SECOND, ignore);
        members.receive(None, pattern, Ok(Sink::default()), Part::default());
    }

    fn fail(&mut self, error: Errno, members: &mut impl Members) {
        members.notify_all(self.tag | SECOND, error);
        self.break_up(error, members);
    }

    fn break_up(&mut self, error: Errno, members: &mut impl Members) {
        self.state = State::Broken(error);
        members.cancel_receives();
        self.listen(SECOND, members);
    }

    /// Goes on until it has to wait.
    pub fn advance(&mut self, members: &mut impl Members) {
        while let Some(task) = self.tasks.front() {
            let state = self.state;
            match state {
                State::Broken(_) if Arc::strong_count(&task.workspace) > 1 => return,
                State::Broken(error) => self.complete(Err(error), members),
                _ if self.pending > 0 || !self.run(members) => return,
                State::Open => self.complete(Ok(()), members),
                State::Agreeing | State::Confirming { .. } => self.end_pass(members),
            }
        }
    }

    /// Takes steps of the first task, which has no message pending. Returns whether that was all.
    fn run(&mut self, members: &mut impl Members) -> bool {
        // Until a join has gone well once, a member may be one that would never answer.
        let is_unsure = self.state == State::Agreeing || self.error.is_some();
        let task = &mut self.tasks[0];
        let workspace = &task.workspace;
        if let Some(error) = self.error {
            workspace.store(AGREED_ERROR, error.0 as u64);
        }
        self.due = 0;
        while let Some(&step) = task.steps.get(task.next) {
            task.next += 1;
            match step {
                Step::Send(to, span) => {
                    let message = (self.tag, workspace.source(span));
                    members.send(to, message, Part::of(workspace), is_unsure);
                    self.pending += 1;
                }
                Step::Receive(from, span) => {
                    let sink = workspace.sink(span);
                    members.receive(Some(from), (self.tag, 0), sink, Part::of(workspace));
                    self.pending += 1;
                    self.due += span.len();
                }
                Step::Wait if self.pending > 0 => return false,
                _ => compute(step, workspace),
            }
        }
        true
    }

    fn complete(&mut self, result: Result<()>, members: &mut impl Members) {
        if let Some(task) = self.tasks.pop_front() {
            members.complete(task.context, result);
            let workspace = Arc::into_inner(task.workspace);
            (workspace.into_iter()).for_each(|it| members.recycle(it.into_scratch()));
        }
    }

    fn end_pass(&mut self, members: &mut impl Members) {
        let task = &mut self.tasks[0];
        let result = match task.workspace.load(AGREED_ERROR) {
            0 => Ok(task.workspace.load(AGREED_TAG) & !SECOND),
            error => Err(errno(error)),
        };
        self.error = result.err();
        let State::Confirming { agreed } = self.state else {
            let agreed = result.ok();
            (self.state, self.tag, task.next) =
                (State::Confirming { agreed }, self.tag | SECOND, 0);
            return;
        };
        self.tasks.clear();
        self.tag = agreed.unwrap_or_default();
        match (result, agreed) {
            (Ok(_), _) => self.state = State::Open,
            (Err(error), Some(_)) => self.fail(error, members),
            (Err(error), None) => self.state = State::Broken(error),
        }
        if self.state == State::Open {
            self.listen(0, members);
        }
        if !self.is_closed {
            members.complete_join(result.map(drop));
        }
    }
}
