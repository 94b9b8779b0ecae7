use proptest::prelude::*;

use super::*;
use crate::slab::Key;

#[derive(Clone, Debug)]
enum Step {
    /// With the length of the payload.
    Request(usize),
    Reply(usize),
    /// Of this many bytes at most.
    Write(usize),
    /// Of the request at this index among those that have not started.
    Cancel(usize),
}

fn step() -> impl Strategy<Value = Step> {
    let len = || prop_oneof![0..40usize, 1000..1050usize, 0..WRITE_BYTES];
    prop_oneof![
        len().prop_map(Step::Request),
        len().prop_map(Step::Reply),
        len().prop_map(Step::Write),
        (0..4usize).prop_map(Step::Cancel),
    ]
}

/// A frame's payload repeats the number of the step that has made it.
fn frame(frame: Frame, id: usize, payload: usize) -> (Header, Body) {
    (
        Header {
            payload,
            ..frame.into()
        },
        vec![id as u8; payload].into(),
    )
}

/// The log, beside the two queues that it should act like.
struct Model {
    log: SendLog,
    idle: IdleLogs,
    buffers: Pool,
    waiting: VecDeque<Reply>,
    /// The ids and lengths of the frames that have not started. Replies go first.
    replies: VecDeque<(usize, usize)>,
    requests: VecDeque<(usize, usize)>,
    written: Vec<u8>,
    expected: Vec<u8>,
    frames: u8,
}

impl Model {
    fn write(&mut self, limit: usize) {
        self.log.insert_replies(
            || self.waiting.pop_front(),
            &mut self.idle,
            &mut self.buffers,
        );
        let mut gather = Gather::default();
        self.log.gather(!self.waiting.is_empty(), &mut gather);
        assert_eq!(gather.is_empty(), self.log.is_empty());
        let mut count = gather.len().min(limit);
        gather.append_to(0..count, &mut self.written);
        drop(gather);
        while self
            .log
            .pop_written(&mut count, &mut self.buffers)
            .is_some()
        {}
        self.log.compact(&mut self.idle);
        while self.expected.len() < self.written.len() {
            let ((id, len), kind) = match self.replies.pop_front() {
                Some(reply) => (reply, Frame::Response),
                None => (
                    self.requests.pop_front().unwrap(),
                    Frame::Message { tag: None },
                ),
            };
            let ((header, body), mut bytes) = (frame(kind, id, len), [0; MAX_HEADER_SIZE]);
            let size = header.encode(Dialect::default(), self.frames, &mut bytes);
            self.expected.extend(&bytes[..size]);
            body.append_to(&mut self.expected);
            self.frames += 1;
        }
        assert!(self.expected.starts_with(&self.written));
    }

    fn run(&mut self, id: usize, step: Step) {
        match step {
            Step::Request(len) if self.log.has_room() => {
                let (header, mut body) = frame(Frame::Message { tag: None }, id, len);
                let owner = Owner::Request {
                    key: RequestKey::from_index(id),
                    is_owed: false,
                };
                self.log.append(&header, &mut body, owner, &mut self.idle);
                self.requests.push_back((id, len));
            }
            Step::Request(_) => {}
            Step::Reply(len) => {
                let ((header, body), owner) = (frame(Frame::Response, id, len), Owner::Reply);
                self.waiting.push_back(Reply {
                    header,
                    body,
                    owner,
                });
                self.replies.push_back((id, len));
            }
            Step::Write(limit) => self.write(limit),
            Step::Cancel(index) => {
                if let Some((id, _)) = self.requests.remove(index) {
                    let key = Some(RequestKey::from_index(id));
                    self.log
                        .retain(|owner, _| owner.request() != key, &mut self.idle);
                }
            }
        }
    }
}

proptest! {
    #[test]
    fn frames_leave_whole_and_numbered_with_replies_first(steps in proptest::collection::vec(step(), 0..60)) {
        let mut model = Model {
            log: SendLog::default(),
            idle: IdleLogs::default(),
            buffers: Pool::new(0),
            waiting: VecDeque::new(),
            replies: VecDeque::new(),
            requests: VecDeque::new(),
            written: Vec::new(),
            expected: Vec::new(),
            frames: 0,
        };
        steps.into_iter().enumerate().for_each(|(id, step)| model.run(id, step));
        while !model.log.is_empty() || !model.waiting.is_empty() {
            model.write(usize::MAX);
        }
        assert!(model.replies.is_empty() && model.requests.is_empty());
        assert_eq!((model.written.len(), model.log.written()), (model.expected.len(), model.expected.len() as u64));
    }
}
