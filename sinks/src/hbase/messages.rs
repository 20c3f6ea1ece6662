//! The parts of HBase's RPC messages that the sink uses. Numbers and types follow `hbase-protocol-shaded` 2.6.

use crate::hadoop::messages;

messages! {
    ConnectionHeader {
        "1" user: Option<User> = [message, optional];
        "2" service: String = [string, required];
        "3" cell_codec: String = [string, required];
    }
    User { "1" name: String = [string, required]; }
    RequestHeader {
        "1" call_id: u32 = [uint32, required];
        "3" method: String = [string, required];
        "4" has_parameter: bool = [bool, required];
        "5" cells: Option<CellBlock> = [message, optional];
        "7" timeout_ms: u32 = [uint32, required];
    }
    ResponseHeader {
        "1" call_id: u32 = [uint32];
        "2" exception: Option<Exception> = [message, optional];
    }
    CellBlock { "1" length: u32 = [uint32, required]; }
    Exception {
        "1" class: String = [string];
        "2" trace: Vec<u8> = [bytes];
    }

    Region {
        "1" kind: i32 = [int32, required];
        "2" name: Vec<u8> = [bytes, required];
    }
    MultiRequest { "1" regions: Vec<RegionActions> = [message, repeated]; }
    RegionActions {
        "1" region: Region = [message, required];
        "3" actions: Vec<Action> = [message, repeated];
    }
    Action {
        "1" index: u32 = [uint32, required];
        "2" put: Put = [message, required];
    }
    Put {
        "2" kind: i32 = [int32, required];
        "8" cells: i32 = [int32, required];
    }
    MultiResponse { "1" regions: Vec<RegionResults> = [message, repeated]; }
    RegionResults {
        "1" results: Vec<ActionResult> = [message, repeated];
        "2" exception: Option<Exception> = [message, optional];
    }
    ActionResult {
        "1" index: u32 = [uint32];
        "3" exception: Option<Box<Exception>> = [message, optional, boxed];
    }
    IncrementRequest {
        "1" region: Region = [message, required];
        "2" increment: Increment = [message, required];
        "4" nonce_group: u64 = [uint64, required];
    }
    Increment {
        "2" kind: i32 = [int32, required];
        "8" cells: i32 = [int32, required];
        "9" nonce: u64 = [uint64, required];
    }

    ScanRequest {
        "1" region: Option<Region> = [message, optional];
        "2" scan: Option<Scan> = [message, optional];
        "3" scanner: Option<u64> = [uint64, optional];
        "4" rows: u32 = [uint32, required];
        "5" close: bool = [bool];
    }
    Scan {
        "1" family: Family = [message, required];
        "3" start: Vec<u8> = [bytes, required];
        "4" stop: Vec<u8> = [bytes, required];
    }
    Family { "1" name: Vec<u8> = [bytes, required]; }
    ScanResponse {
        "2" scanner: Option<u64> = [uint64, optional];
        "8" has_more: bool = [bool];
    }
    RegionInfo {
        "3" start: Vec<u8> = [bytes];
        "4" end: Vec<u8> = [bytes];
        "5" is_offline: bool = [bool];
        "6" is_split: bool = [bool];
        "7" replica: i32 = [int32];
    }
    ServerNode { "1" server: Server = [message, required]; }
    Server {
        "1" host: String = [string, required];
        "2" port: u32 = [uint32];
    }

    CreateTableRequest {
        "1" schema: TableSchema = [message, required];
        "2" splits: Vec<Vec<u8>> = [bytes, repeated];
    }
    TableSchema {
        "1" name: TableName = [message, required];
        "3" family: Family = [message, required];
    }
    TableName {
        "1" namespace: String = [string, required];
        "2" name: String = [string, required];
    }
    CreateNamespaceRequest { "1" namespace: Namespace = [message, required]; }
    Namespace { "1" name: String = [string, required]; }
    DescribeRequest { "1" table: TableName = [message, required]; }
    DescribeResponse { "1" tables: Vec<TableDescription> = [message, repeated]; }
    TableDescription { "3" families: Vec<FamilyDescription> = [message, repeated]; }
    FamilyDescription {
        "1" name: Vec<u8> = [bytes];
        "2" attributes: Vec<Attribute> = [message, repeated];
    }
    Attribute {
        "1" name: Vec<u8> = [bytes];
        "2" value: Vec<u8> = [bytes];
    }
    Ignored {}
}

pub const INCREMENT: i32 = 1;
pub const PUT: i32 = 2;

impl Region {
    pub fn named(name: &[u8]) -> Self {
        Self { kind: 1, name: name.into() }
    }
}
