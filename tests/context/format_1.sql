-- A store as format 1 wrote it. Never change this file: later releases must open it.
PRAGMA application_id = 1095193172;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE conversations (
    id TEXT PRIMARY KEY, revision TEXT NOT NULL, created REAL NOT NULL, updated REAL NOT NULL,
    title TEXT NOT NULL, messages INTEGER NOT NULL, state TEXT NOT NULL
);
INSERT INTO "conversations" VALUES('trip','2240297fee8742a3aba354f73c5f1862',1.79890453659251618387e+09,1.79890453659983611109e+09,'Book it.',3,'{"summary": "", "folded": 0, "kept": 0, "attached": {"/trips/plan.txt": [16, 1798904536582394758]}, "progress": {"request": 0, "allow": null, "priority": "interactive", "has_context": false, "step": 1, "spent": {"usage": {"input_tokens": 53, "cached_tokens": 0, "output_tokens": 7, "peak_prompt_tokens": 53, "forward_passes": 1, "cost": 0.0, "image_tokens": 0, "video_tokens": 0, "audio_tokens": 0, "audio_seconds": 0.0}, "seconds": 0.007424409001032473}, "waiting": ["call_d19c8f727d77"], "struggling": false}}');
CREATE TABLE parts (
    conversation TEXT NOT NULL, position INTEGER NOT NULL, part INTEGER NOT NULL,
    record TEXT NOT NULL, PRIMARY KEY (conversation, position, part)
);
INSERT INTO "parts" VALUES('trip',0,0,'{"role": "user", "text": "Book it.", "media": [], "documents": [{"name": "plan.txt", "text": "Leave on Friday."}], "time": 1798904536.5911658}');
INSERT INTO "parts" VALUES('trip',2,0,'{"name": "pay", "arguments": {"amount": 5}, "output": "", "images": [], "error": "Not run: it needs approval, and has none yet.", "step": 1, "id": "call_d19c8f727d77", "seconds": 0.0008039199983613798, "started": 1798904536.5977054}');
INSERT INTO "parts" VALUES('trip',2,1,'{"name": "draw", "arguments": {}, "output": "A map.", "images": [{"data": "cG5n", "media_type": "image/png", "second": null, "kind": "image"}], "error": null, "step": 1, "id": "call_593af5acc72f", "seconds": 0.00037521000012930017, "started": 1798904536.5991268}');
INSERT INTO "parts" VALUES('trip',1,0,'{"role": "assistant", "text": "", "calls": [{"name": "pay", "arguments": {"amount": 5}}, {"name": "draw", "arguments": {}}], "usage": {"input_tokens": 53, "cached_tokens": 0, "output_tokens": 7, "peak_prompt_tokens": 53, "forward_passes": 1, "cost": 0.0, "image_tokens": 0, "video_tokens": 0, "audio_tokens": 0, "audio_seconds": 0.0}, "timing": {"started": 1798904536.5931513, "first_output": 1798904536.5976906, "ended": 1798904536.599419}}');
COMMIT;
