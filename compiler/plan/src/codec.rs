//! The binary plan: `PORTAPLN`, then the format version, the body's length and a CRC-32 of the body, each a
//! little-endian `u32`, then the body in postcard. The checksum finds damage; it is no signature.

use std::fmt;
use std::io::{self, Read};

use crc::{Crc, Table};

use crate::{Handoff, Lowering, Plan};

pub const VERSION: u32 = 2;
pub const MAX_BYTES: usize = 64 << 20;
pub const MAGIC: &[u8; 8] = b"PORTAPLN";
const HEADER_BYTES: usize = MAGIC.len() + 12;

#[derive(Debug)]
pub enum Error {
    Io(io::Error),
    NotAPlan,
    Version(u32),
    TooLarge,
    Damaged(&'static str),
}

/// From a table. Asking the processor whether it has a faster way takes longer than that saves, in a virtual machine.
pub fn checksum(bytes: &[u8]) -> u32 {
    static CRC_32: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&crc::CRC_32_ISO_HDLC);
    CRC_32.checksum(bytes)
}

pub fn encode(plan: &Plan) -> Result<Vec<u8>, Error> {
    let body = postcard::to_allocvec(plan).map_err(|_| Error::TooLarge)?;
    if body.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let header = [VERSION, body.len() as u32, checksum(&body)].map(u32::to_le_bytes);
    Ok([MAGIC, header.as_flattened(), &body].concat())
}

/// A plan followed by what is never stored with it.
pub fn encode_with_handoff(plan: &Plan, handoff: &Handoff) -> Result<Vec<u8>, Error> {
    postcard::to_extend(handoff, encode(plan)?).map_err(|_| Error::TooLarge)
}

/// Reads a stored plan, which must be all that `input` holds.
pub fn decode(mut input: impl Read) -> Result<Plan, Error> {
    let plan = read_plan(&mut input)?;
    match input.read(&mut [0])? {
        0 => Ok(plan),
        _ => Err(Error::Damaged("there are bytes after its end")),
    }
}

pub fn decode_with_handoff(mut input: impl Read) -> Result<(Plan, Handoff), Error> {
    let plan = read_plan(&mut input)?;
    let mut rest = Vec::new();
    input.take(MAX_BYTES as u64).read_to_end(&mut rest)?;
    Ok((plan, postcard::from_bytes(&rest).map_err(|_| Error::Damaged("what follows it does not decode"))?))
}

fn read_plan(input: &mut impl Read) -> Result<Plan, Error> {
    let header = read_up_to(input, HEADER_BYTES)?;
    let fields = header.strip_prefix(MAGIC).ok_or(Error::NotAPlan)?;
    let &[version, length, expected] = fields.as_chunks().0 else { return Err(Error::Damaged("it is cut short")) };
    let [version, length, expected] = [version, length, expected].map(u32::from_le_bytes);
    if !(1..=VERSION).contains(&version) {
        return Err(Error::Version(version));
    }
    if length as usize > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let mut body = read_up_to(input, length as usize)?;
    if body.len() != length as usize {
        return Err(Error::Damaged("it is cut short"));
    }
    if checksum(&body) != expected {
        return Err(Error::Damaged("its checksum does not match"));
    }
    // Version 1 ends where a Linux plan's seal begins, and a zero is no seal.
    let added: &[u8] = if version == 1 { &[0] } else { &[] };
    body.extend(added);
    match postcard::take_from_bytes(&body) {
        Ok((plan @ Plan { lowering: Lowering::Linux(_), .. }, [])) => Ok(plan),
        Ok((plan @ Plan { lowering: Lowering::Macos(_), .. }, rest)) if rest == added => Ok(plan),
        _ => Err(Error::Damaged("it does not decode")),
    }
}

fn read_up_to(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length);
    input.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl std::error::Error for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::NotAPlan => write!(f, "it is not a binary plan; make one with `porta compile -o plan.bin`"),
            Self::Version(version) => {
                write!(f, "it has format version {version}, and this porta reads up to {VERSION}; upgrade porta")
            }
            Self::TooLarge => write!(f, "it is larger than the limit of {} MiB", MAX_BYTES >> 20),
            Self::Damaged(how) => write!(f, "it is damaged: {how}; compile it again"),
        }
    }
}
