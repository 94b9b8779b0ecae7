//! The command line.

use std::time::Duration;

use lexopt::prelude::*;

pub const USAGE: &str = "\
Usage: fi_tcp_check                      check this node
       fi_tcp_check --listen [ADDRESS]   wait for one check from another node
       fi_tcp_check HOST                 check both directions with a node that listens

  -p, --port PORT         the listener's port (default 47600)
  -t, --timeout SECONDS   how long to wait for each answer (default 10)
  -h, --help              print this text
";

pub enum Mode {
    Local,
    Listen(Option<String>),
    Connect(String),
}

pub struct Options {
    pub mode: Mode,
    pub port: u16,
    pub timeout: Duration,
}

impl Options {
    /// `None` asks for help.
    pub fn parse() -> Result<Option<Self>, lexopt::Error> {
        let (mut listen, mut host, mut port) = (false, None, 47600);
        let mut seconds = 10.0;
        let mut parser = lexopt::Parser::from_env();
        while let Some(argument) = parser.next()? {
            match argument {
                Short('l') | Long("listen") => listen = true,
                Short('p') | Long("port") => port = parser.value()?.parse()?,
                Short('t') | Long("timeout") => seconds = parser.value()?.parse()?,
                Short('h') | Long("help") => return Ok(None),
                Value(name) if host.is_none() => host = Some(name.string()?),
                _ => return Err(argument.unexpected()),
            }
        }
        if !(0.001..=86400.0).contains(&seconds) {
            return Err("the timeout must be from 0.001 to 86400 seconds".into());
        }
        let host = host.map(|host| host.trim_matches(['[', ']']).to_owned());
        let mode = match (listen, host) {
            (true, host) => Mode::Listen(host),
            (false, Some(host)) => Mode::Connect(host),
            (false, None) => Mode::Local,
        };
        let timeout = Duration::from_secs_f64(seconds);
        Ok(Some(Self {
            mode,
            port,
            timeout,
        }))
    }
}
