//! Authentication keys, and the file that holds one for an unmodified program.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::Path;

use super::Info;
use crate::error::{Errno, Result};
use crate::settings::Settings;

#[derive(Clone, PartialEq)]
pub struct AuthKey(pub Box<[u8]>);

impl AuthKey {
    pub const MAX_SIZE: usize = 256;

    /// The key of `info`'s endpoint attributes, else of its domain attributes, else `inherited`,
    /// else the one in `FI_TCP_AUTH_KEY_FILE`. A file that is of no use is `FI_EACCES`: it must
    /// never mean that peers get in without a key.
    pub fn choose(
        info: &Info,
        inherited: Option<&Self>,
        settings: &Settings,
    ) -> Result<Option<Self>> {
        let given = info.ep.auth_key.as_ref().or(info.domain.auth_key.as_ref());
        match (given.or(inherited), &settings.auth_key_file) {
            (None, Some(path)) => Self::load(path, settings).map(Some).map_err(|error| {
                tracing::warn!("FI_TCP_AUTH_KEY_FILE={}: {error}", path.display());
                Errno::ACCES
            }),
            (key, _) => Ok(key.cloned()),
        }
    }

    /// Reads the key file.
    pub fn load(path: &Path, settings: &Settings) -> io::Result<Self> {
        /// Room for the longest key in any encoding, and a bound for the likes of `/dev/zero`.
        const MAX_FILE_SIZE: u64 = 4096;
        if !settings.extensions {
            return Err(io::Error::other("authentication needs FI_TCP_EXTENSIONS=1"));
        }
        let mut bytes = Vec::new();
        let mut file = File::open(path)?.take(MAX_FILE_SIZE);
        file.read_to_end(&mut bytes)?;
        let key = as_text(&bytes).map_or(bytes, String::into_bytes);
        if key.is_empty() || key.len() > Self::MAX_SIZE || file.limit() == 0 {
            let problem = format!("the key must have 1 to {} bytes", Self::MAX_SIZE);
            return Err(io::Error::other(problem));
        }
        Ok(Self(key.into()))
    }
}

/// What was typed, however an editor saved it. `None` if the bytes are not text.
fn as_text(bytes: &[u8]) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else {
            return None;
        };
        String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).ok()?.into(),
    };
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
    let lines: Vec<_> = lines.map(str::trim).filter(|l| !l.is_empty()).collect();
    Some(lines.join("\n"))
}

impl Deref for AuthKey {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// Keeps the secret out of logs.
impl fmt::Debug for AuthKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AuthKey({} bytes)", self.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_file(name: &str, contents: &[u8], extensions: bool) -> Result<Option<Vec<u8>>> {
        let path = std::env::temp_dir().join(format!("tcp-fi-{name}-{}", std::process::id()));
        std::fs::write(&path, contents).unwrap();
        let settings = Settings {
            auth_key_file: Some(path.clone()),
            extensions,
            ..Settings::default()
        };
        let key = AuthKey::choose(&Info::default(), None, &settings);
        std::fs::remove_file(path).unwrap();
        key.map(|key| key.map(|key| key.to_vec()))
    }

    #[test]
    fn text_is_the_same_key_however_it_was_saved() {
        let saved: [&[u8]; 6] = [
            b"a b",
            b"a b\n",
            b"\r\n a b \r\n\r\n",
            b"\xef\xbb\xbfa b\r\n",
            b"\xff\xfea\0 \0b\0\r\0\n\0",
            b"\xfe\xff\0a\0 \0b",
        ];
        for contents in saved {
            assert_eq!(from_file("text", contents, true), Ok(Some(b"a b".into())));
        }
        let binary = b"\n\x80\x81 ";
        assert_eq!(from_file("text", binary, true), Ok(Some(binary.into())));
    }

    #[test]
    fn a_useless_file_never_turns_authentication_off() {
        for contents in [&b""[..], b" \n", &[b'k'; 257]] {
            assert_eq!(from_file("useless", contents, true), Err(Errno::ACCES));
        }
        assert_eq!(from_file("useless", b"key", false), Err(Errno::ACCES));
    }
}
