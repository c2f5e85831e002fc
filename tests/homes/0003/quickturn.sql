BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
CREATE TABLE client_secrets (
	digest BLOB NOT NULL,
	owner TEXT NOT NULL,
	expires_at BIGINT NOT NULL,
	session BLOB NOT NULL,
	PRIMARY KEY (digest)
);
CREATE TABLE dictionaries (
	glossary TEXT NOT NULL,
	source TEXT NOT NULL,
	target TEXT NOT NULL,
	size INTEGER NOT NULL,
	revision TEXT NOT NULL,
	PRIMARY KEY (glossary, source, target),
	FOREIGN KEY(glossary) REFERENCES glossaries (id) ON DELETE CASCADE
);
INSERT INTO "dictionaries" VALUES('b94c3f99-903f-4712-9e6e-087092832763','en','pt',1,'b1aba7e0a058dd97');
CREATE TABLE glossaries (
	id TEXT NOT NULL,
	owner TEXT NOT NULL,
	name TEXT NOT NULL,
	is_default BOOLEAN NOT NULL,
	created DATETIME NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "glossaries" VALUES('b94c3f99-903f-4712-9e6e-087092832763','','shop',0,'2027-01-02 18:20:52.289731');
CREATE TABLE job_files (
	job TEXT NOT NULL,
	name TEXT NOT NULL,
	position BIGINT NOT NULL,
	data BLOB NOT NULL,
	written DATETIME NOT NULL,
	PRIMARY KEY (job, name, position)
);
CREATE TABLE jobs (
	id TEXT NOT NULL,
	"key" TEXT NOT NULL,
	owner TEXT NOT NULL,
	translator TEXT NOT NULL,
	request JSON NOT NULL,
	size INTEGER NOT NULL,
	status TEXT NOT NULL,
	source TEXT,
	stage TEXT NOT NULL,
	fraction FLOAT NOT NULL,
	characters INTEGER NOT NULL,
	seconds_remaining INTEGER,
	error JSON,
	strikes INTEGER NOT NULL,
	created DATETIME NOT NULL,
	expires DATETIME NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE memory (
	digest BLOB NOT NULL,
	owner TEXT NOT NULL,
	target TEXT NOT NULL,
	source TEXT NOT NULL,
	text TEXT NOT NULL,
	translation TEXT NOT NULL,
	PRIMARY KEY (digest, owner, target)
);
INSERT INTO "memory" VALUES(X'3A8BD00F8539E7996BFDC7CB926CD3F3','','pt','en','Ready.','Pronto.');
INSERT INTO "memory" VALUES(X'5259199260DE770A4D488B531714D5F2','','pt','en','Order {id} is late','O pedido {id} atrasou');
INSERT INTO "memory" VALUES(X'87F13644B9A447D92F6CF3DF72449A18','','zh-Hant','en','Thank you','謝謝');
INSERT INTO "memory" VALUES(X'A2A16A5E39B4957EFF547547EAB39B4A','','pt','en','May','Maio');
INSERT INTO "memory" VALUES(X'B153AADFD05B95BEF3901C84DC3DA39C','','pt','en','Ready?','Vamos?');
INSERT INTO "memory" VALUES(X'B825290A0512570FCA4CF0DFF7B28059','','en','zh-Hans','没有货。','Out of stock.');
INSERT INTO "memory" VALUES(X'D6D0F24063A5CFB04E69D00B96CFBF6F','','pt','en','Good morning','Bom dia a todos');
INSERT INTO "memory" VALUES(X'FD5F2EC902B299EFE02F5000CA6CCBA4','','pt','en','may','pode');
INSERT INTO "memory" VALUES(X'D6D0F24063A5CFB04E69D00B96CFBF6F','ann','pt','en','Good morning','Bom dia, Ana');
CREATE TABLE revisions (
	owner TEXT NOT NULL,
	revision TEXT NOT NULL,
	PRIMARY KEY (owner)
);
INSERT INTO "revisions" VALUES('ann','10969718664cc91d');
INSERT INTO "revisions" VALUES('','af58040ad804e7ad');
CREATE TABLE terms (
	glossary TEXT NOT NULL,
	source TEXT NOT NULL,
	target TEXT NOT NULL,
	position INTEGER NOT NULL,
	text TEXT NOT NULL,
	translation TEXT NOT NULL,
	PRIMARY KEY (glossary, source, target, position),
	FOREIGN KEY(glossary, source, target) REFERENCES dictionaries (glossary, source, target) ON DELETE CASCADE
);
INSERT INTO "terms" VALUES('b94c3f99-903f-4712-9e6e-087092832763','en','pt',0,'parcel','embrulho');
CREATE INDEX ix_glossaries_owner ON glossaries (owner);
CREATE INDEX ix_jobs_status ON jobs (status);
CREATE INDEX ix_jobs_expires ON jobs (expires);
CREATE INDEX ix_jobs_owner ON jobs (owner);
CREATE INDEX ix_client_secrets_owner ON client_secrets (owner);
CREATE INDEX ix_client_secrets_expires_at ON client_secrets (expires_at);
COMMIT;
